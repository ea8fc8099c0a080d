// Structs as JSON. It is slow to compile, so a folder includes it in one file.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "ir/support/error.h"
#include "ir/support/lexer.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& value) { to = value ? json(*value) : json(); }
  static void from_json(const json& from, std::optional<T>& value) {
    value = from.is_null() ? std::nullopt : std::optional(from.get<T>());
  }
};

/// Gives a struct a JSON form with these members. One that a text lacks keeps its default.
#define WARPSMITH_JSON_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

namespace warpsmith {

using Json = nlohmann::json;

/// Text from candidates and models may be any bytes.
inline std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

inline Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxNesting) fail("the JSON nests deeper than {}", kMaxNesting);
    return true;
  });
}

/// What `read` gives. Malformed JSON, or a field of the wrong type, is an InputError that starts with `complaint`.
template <class Read>
auto reading_json(std::string_view complaint, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    const size_t start = cause.find(' ') + 1;
    // What it quotes of the text need not be UTF-8.
    fail("{}: {}", complaint, cause.substr(start, cause.find("; last read") - start));
  }
}

}  // namespace warpsmith
