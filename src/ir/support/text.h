#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace warpsmith {

/// The items, each turned to text by `show`, with `separator` between them.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace warpsmith
