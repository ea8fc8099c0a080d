#pragma once

#include <nlohmann/json.hpp>

#include "bench/suite/record.h"

namespace warpsmith {

using OrderedJson = nlohmann::ordered_json;

inline std::string json_text(const OrderedJson& json) {
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

template <class T>
OrderedJson nullable(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

/// Where a result came from.
OrderedJson provenance_json(const Record& record);

}  // namespace warpsmith
