// Eager forms of std::views, which clang-tidy 14 can't read. A function may be a pointer to a member.
#pragma once

#include <functional>
#include <vector>

namespace warpsmith {

/// What `function` gives for each item, which it takes in order.
template <class Items, class Function>
auto transformed(const Items& items, Function function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

/// The sum of those, in their own type.
template <class Items, class Function>
auto sum_over(const Items& items, Function function) {
  std::decay_t<decltype(std::invoke(function, *std::begin(items)))> sum = 0;
  for (const auto& item : items) sum += std::invoke(function, item);
  return sum;
}

}  // namespace warpsmith
