#pragma once

#include <iterator>

namespace warpsmith {

/// A container from its end, for a range-for. clang-tidy 14 can't read libstdc++'s std::views::reverse.
template <class Container>
struct Reversed {
  const Container& items;

  auto begin() const { return std::rbegin(items); }
  auto end() const { return std::rend(items); }
};

template <class Container>
Reversed<Container> reversed(const Container& items) {
  return {items};
}

}  // namespace warpsmith
