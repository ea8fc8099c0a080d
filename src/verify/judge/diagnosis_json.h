// A diagnosis as verdicts and runs store it: null if there is no failure.
#pragma once

#include "ir/support/json.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith {

template <class AnyJson>
void to_json(AnyJson& json, const Diagnosis& diagnosis) {
  if (diagnosis.code == Failure::None) return;
  json = {{"code", name_of(diagnosis.code)},
          {"symptoms", diagnosis.symptom_names()},
          {"pattern", diagnosis.pattern},
          {"excerpt", diagnosis.excerpt}};
}

template <class AnyJson>
void from_json(const AnyJson& json, Diagnosis& diagnosis) {
  if (json.is_null()) return;
  diagnosis = Diagnosis::named(json.at("code").template get<std::string>(), json.at("symptoms"));
  json.at("pattern").get_to(diagnosis.pattern);
  json.at("excerpt").get_to(diagnosis.excerpt);
}

}  // namespace warpsmith
