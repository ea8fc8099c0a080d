// Structs as JSON. It is slow to compile, so a folder includes it in one file.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "ir/support/error.h"
#include "ir/support/lexer.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  template <class AnyJson>
  static void to_json(AnyJson& to, const std::optional<T>& value) {
    to = value ? AnyJson(*value) : AnyJson();
  }
  template <class AnyJson>
  static void from_json(const AnyJson& from, std::optional<T>& value) {
    value = from.is_null() ? std::nullopt : std::optional(from.template get<T>());
  }
};

/// Gives a struct a JSON form with these members. One that a text lacks keeps its default.
#define WARPSMITH_JSON_FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

/// Adds these members of `object` to `json`, by their own names and in this order.
#define WARPSMITH_JSON_ADD(json, object, ...)                                                                    \
  [](auto& nlohmann_json_j, const auto& nlohmann_json_t) { NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__) }( \
      json, object)

namespace warpsmith {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

/// Text from candidates and models may be any bytes.
template <class AnyJson = Json>
std::string one_line(const AnyJson& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class AnyJson = Json>
AnyJson parse_json(std::string_view text) {
  return AnyJson::parse(text, [](int depth, Json::parse_event_t /*event*/, AnyJson& /*value*/) {
    if (depth > kMaxNesting) fail("the JSON nests deeper than {}", kMaxNesting);
    return true;
  });
}

/// The enumerator, up to `last`, that has this name.
template <class Enum>
Enum enumerator_named(const std::string& name, Enum last, std::string_view complaint) {
  for (int n = 0; n <= static_cast<int>(last); ++n) {
    if (name_of(static_cast<Enum>(n)) == name) return static_cast<Enum>(n);
  }
  fail("'{}' {}", name, complaint);
}

/// What `read` gives. Malformed JSON, or a field of the wrong type, is an InputError that starts with `complaint`.
template <class Read>
auto reading_json(std::string_view complaint, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    constexpr size_t kLongestCause = 200;
    const size_t start = cause.find(' ') + 1;
    // What it quotes of the text need not be UTF-8.
    fail("{}: {}", complaint, cause.substr(start, std::min(cause.find("; last read") - start, kLongestCause)));
  }
}

}  // namespace warpsmith
