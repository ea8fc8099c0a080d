#pragma once

#include <fmt/core.h>

#include <string_view>

#include "warpsmith/error.h"

namespace warpsmith {

/// Throws an error of the given type with a formatted message.
template <class Kind = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

/// Reports a broken invariant of warpsmith's own.
[[noreturn]] void bug(std::string_view what);

inline void ensure(bool holds, std::string_view what) {
  if (!holds) bug(what);
}

}  // namespace warpsmith
