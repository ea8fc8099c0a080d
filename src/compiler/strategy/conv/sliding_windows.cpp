// Reductions over a window that slides along the densest axis, as in pooling and depthwise convolution. A thread takes
// a run of results and a whole row of the window at a time, so each input is loaded once for all the results that use
// it.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {

constexpr int64_t kMostWindowTaps = 16;     // along one axis, all of which are unrolled
constexpr int64_t kMostWindowResults = 64;  // in one thread's registers

void offer_sliding_windows(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty() || region.rows.empty() || region.has(Term::Kind::Scan)) return;
  Tiling tiling = in_memory_order(region);
  const Axis along = tiling.rows.back();
  const std::vector<Access> accesses = accesses_of(region);
  const auto is_near = [](double stride) { return stride > 0 && stride <= 4; };
  const auto tap = std::ranges::find_if(tiling.columns, [&](const Axis& axis) {
    return axis.extent <= kMostWindowTaps && std::ranges::any_of(accesses, [&](const Access& access) {
             return is_near(access.stride(along)) && is_near(access.stride(axis));
           });
  });
  if (tap == tiling.columns.end()) return;
  std::rotate(tap, tap + 1, tiling.columns.end());
  tiling.column_vector = tiling.columns.back().extent;
  tiling.row_threads = kSmallBlock;

  // A second axis of results shares the weights, or the window itself, among more products.
  Axes sides(tiling.rows.begin() + std::max<int64_t>(std::ssize(tiling.rows) - 4, 0), tiling.rows.end() - 1);
  // Runs of 7 or 3 divide some lengths that no power of two does.
  const int64_t widest = dividing_vector(along.length(), 8);
  for (const int64_t vector : {widest, std::max<int64_t>(widest / 2, 1),
                               divisible(along.length(), 7)   ? 7
                               : divisible(along.length(), 3) ? int64_t{3}
                                                              : 1}) {
    tiling.row_vector = vector;
    offer(tiled_plan(region, tiling, context), context, plans);
    for (const Axis& side : sides) {
      const auto shares = [&](const Access& access) {
        const auto overlaps = [&](const Axis& axis) {
          return access.stride(axis) <= access.stride(side) &&
                 access.stride(side) < access.stride(axis) * static_cast<double>(axis.extent);
        };
        return uses_any(access.offset, region.columns) &&
               (!access.offset.uses(side.name) || std::ranges::any_of(region.columns, overlaps));
      };
      for (const int64_t steps : {2, 4, 8, side.extent % 7 == 0 ? 7 : 3}) {
        if (std::ranges::none_of(accesses, shares) || steps > side.extent || steps * vector > kMostWindowResults)
          continue;
        Tiling tiled = tiling;
        tiled.set_side(side);
        tiled.side_vector = steps;
        offer(tiled_plan(region, tiled, context), context, plans);
        const int64_t lines = volume(region.columns) / tiling.column_vector;
        if (lines <= 1 || volume(region.columns) * steps * vector > kMostUnrolledTerms / 2) continue;
        tiled.loop_unroll = static_cast<int>(std::min<int64_t>(lines, kMostWindowTaps));
        offer(tiled_plan(region, tiled, context), context, plans);
        // With the whole window in registers, the rows of results share its lines.
        tiled.column_unroll = lines;
        tiled.loop_unroll = 1;
        offer(tiled_plan(region, tiled, context), context, plans);
      }
    }
  }
}

}  // namespace warpsmith::strategy
