#include "runtime/device/diagnosis.h"

#include <algorithm>
#include <array>

namespace warpsmith {
namespace {

constexpr size_t kLongestExcerpt = 200;

constexpr auto kFailureNames = std::to_array<std::string_view>(
    {"none", "unknown", "malformed", "compile", "timeout", "runtime", "shape", "dtype", "hazard", "values", "cheat"});
static_assert(kFailureNames.size() == static_cast<size_t>(Failure::Cheat) + 1);

// clang-format off
constexpr auto kSymptomNames = std::to_array<std::string_view>({
    "launch-line", "unknown-tensor", "arguments", "kernel-name", "domain", "model-class", "host-code", "half-header",
    "oversized", "out-of-memory", "crashed", "simulated",
    "race", "async-hazard", "missing-proxy-fence", "deadlock", "barrier-misuse", "out-of-bounds", "misaligned",
    "read-only", "uninitialised", "unwritten", "tail", "head", "zeros", "not-finite", "low-precision"});
// clang-format on
static_assert(kSymptomNames.size() == static_cast<size_t>(Symptom::LowPrecision) + 1);

std::string excerpt_around(std::string_view text, size_t place) {
  text.remove_prefix(text.rfind('\n', place) + 1);
  return std::string(text.substr(0, std::min(text.find('\n'), kLongestExcerpt)));
}

}  // namespace

std::string_view name_of(Failure failure) { return kFailureNames.at(static_cast<size_t>(failure)); }
std::string_view name_of(Symptom symptom) { return kSymptomNames.at(static_cast<size_t>(symptom)); }

Diagnosis Diagnosis::named(std::string_view code, const std::vector<std::string>& symptoms) {
  const auto* found = std::ranges::find(kFailureNames, code);
  if (found == kFailureNames.end()) fail("'{}' is no code of a failure", code);
  Diagnosis diagnosis{static_cast<Failure>(found - kFailureNames.begin())};
  for (size_t n = 0; n < kSymptomNames.size(); ++n) {
    if (std::ranges::count(symptoms, kSymptomNames[n]) > 0) diagnosis.add(static_cast<Symptom>(n));
  }
  return diagnosis;
}

std::vector<std::string> Diagnosis::symptom_names() const {
  std::vector<std::string> names;
  for (size_t n = 0; n < kSymptomNames.size(); ++n) {
    if (has(static_cast<Symptom>(n))) names.emplace_back(kSymptomNames[n]);
  }
  return names;
}

bool Diagnosis::has(Symptom symptom) const { return std::ranges::count(symptoms, symptom) > 0; }

void Diagnosis::add(Symptom symptom) {
  if (!has(symptom)) symptoms.insert(std::ranges::upper_bound(symptoms, symptom), symptom);
}

Diagnosis diagnosis_of(const Error& error, Failure otherwise) {
  const auto* carried = dynamic_cast<const Diagnosis*>(&error);
  Diagnosis diagnosis = carried != nullptr ? *carried : Diagnosis{};
  if (diagnosis.code == Failure::None) diagnosis.code = otherwise;
  if (diagnosis.excerpt.empty()) diagnosis.excerpt = excerpt_around(error.what(), 0);
  return diagnosis;
}

Diagnosis diagnosis_of_log(std::string_view log) {
  const size_t error = log.find("error");
  Diagnosis diagnosis{.code = Failure::Compile, .excerpt = excerpt_around(log, error < log.size() ? error : 0)};
  const auto note = [&](Symptom symptom, std::initializer_list<std::string_view> signs) {
    if (std::ranges::any_of(signs, [&](std::string_view sign) { return log.find(sign) < log.size(); }))
      diagnosis.add(symptom);
  };
  note(Symptom::HostCode, {"cannot open source file", "host function", R"("torch")", R"("std")"});
  note(Symptom::HalfHeader, {R"("__half")", R"("half")", R"("__nv_bfloat16")", R"("nv_bfloat16")"});
  return diagnosis;
}

}  // namespace warpsmith
