#include "compiler/strategy/conv/shared_window.h"

#include <algorithm>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostSharingTaps = 7;
constexpr int64_t kLongestHalo = 12;

/// The lines that `tap` moves the operand's box by, along `position`; 0 if it does anything else.
int64_t lines_per_tap(const Operand& operand, const Axis& position, const Axis& tap) {
  int64_t lines = 0;
  for (const Operand::Dimension& each : operand.dimensions) {
    if (!each.coordinate.uses(tap.name)) continue;
    if (!each.coordinate.is_linear() || each.coordinate.factor_of(position.name) != 1) return 0;
    lines = each.coordinate.factor_of(tap.name);
  }
  return lines;
}

}  // namespace

std::optional<ReadyProduct> with_shared_window(ReadyProduct ready) {
  Product& product = ready.product;
  if (product.sums.size() != 1 || product.sums_in_steps()) return std::nullopt;
  for (const bool on_left : {true, false}) {
    const Axes& positions = on_left ? product.left_only : product.right_only;
    Operand& input = (on_left ? ready.left : ready.right)[0][0];
    std::vector<Operand>& weights = (on_left ? ready.right : ready.left)[0];
    if (positions.size() < 2 || !input.dense_along(ready.along)) continue;
    for (const Axis& tap : Axes(product.depth)) {
      const int64_t lines = lines_per_tap(input, positions[positions.size() - 2], tap);
      const int64_t halo = std::abs(lines) * (tap.extent - 1);
      if (halo == 0 || halo > kLongestHalo || tap.extent > kMostSharingTaps || tap.sized ||
          ready.phases.taps.contains(tap.name))
        continue;
      const auto nth_lowest = [&](int64_t n) { return lines > 0 ? n : tap.extent - 1 - n; };
      const Operand all = weights[0];
      weights.clear();
      for (int64_t n = 0; n < tap.extent; ++n) weights.push_back(all.at({{tap.name, nth_lowest(n)}}));
      input = input.at({{tap.name, nth_lowest(0)}});
      std::erase(product.depth, tap);
      ready.window = {on_left, tap.extent, std::abs(lines)};
      return ready;
    }
  }
  return std::nullopt;
}

}  // namespace warpsmith::strategy
