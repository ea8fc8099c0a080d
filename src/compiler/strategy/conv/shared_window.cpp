#include "compiler/strategy/conv/convolutions.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostSharingTaps = 7;
constexpr int64_t kLongestHalo = 12;

/// The lines that `tap` moves the operand's box by, along `position`; 0 if it does anything else.
int64_t lines_per_tap(const TmaOperand& operand, const Axis& position, const Axis& tap) {
  int64_t lines = 0;
  for (const TmaOperand::Dimension& each : operand.dimensions) {
    if (!each.coordinate.uses(tap.name)) continue;
    if (!each.coordinate.is_linear() || each.coordinate.factor_of(position.name) != 1) return 0;
    lines = each.coordinate.factor_of(tap.name);
  }
  return lines;
}

}  // namespace

std::optional<TmaGemm> with_shared_window(TmaGemm ready) {
  Gemm& gemm = ready.gemm;
  if (gemm.sums.size() != 1 || gemm.sums_in_steps()) return std::nullopt;
  for (const bool on_left : {true, false}) {
    const Axes& positions = on_left ? gemm.left_only : gemm.right_only;
    TmaOperand& input = (on_left ? ready.left : ready.right)[0][0];
    std::vector<TmaOperand>& weights = (on_left ? ready.right : ready.left)[0];
    if (positions.size() < 2 || !input.dense_along(ready.along)) continue;
    for (const Axis& tap : Axes(gemm.depth)) {
      const int64_t lines = lines_per_tap(input, positions[positions.size() - 2], tap);
      const int64_t halo = std::abs(lines) * (tap.extent - 1);
      if (halo == 0 || halo > kLongestHalo || tap.extent > kMostSharingTaps || tap.sized ||
          ready.subpixels.taps.contains(tap.name))
        continue;
      const auto nth_lowest = [&](int64_t n) { return lines > 0 ? n : tap.extent - 1 - n; };
      const TmaOperand all = weights[0];
      weights.clear();
      for (int64_t n = 0; n < tap.extent; ++n) weights.push_back(all.at({{tap.name, nth_lowest(n)}}));
      input = input.at({{tap.name, nth_lowest(0)}});
      std::erase(gemm.depth, tap);
      ready.window = {on_left, tap.extent, std::abs(lines)};
      return ready;
    }
  }
  return std::nullopt;
}

}  // namespace warpsmith::strategy
