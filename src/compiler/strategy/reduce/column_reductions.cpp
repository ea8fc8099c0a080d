#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kShortRow = 64;  // that one thread may walk whatever its layout, and hold in registers

/// Each thread has a tile of rows, along two axes that one operand each ignores, so that loads are reused.
void offer_gemm_tiles(const Region& region, Tiling tiling, const Context& context, Plans& plans) {
  const Axis inner = tiling.rows.back();
  for (const Access& access : accesses_of(region)) {
    if (access.stores || !access.offset.uses(inner.name) || !uses_any(access.offset, region.columns)) continue;
    for (const Axis& side : tiling.rows) {
      if (access.offset.uses(side.name)) continue;
      Tiling tiled = tiling;
      tiled.set_side(side);
      tiled.side_vector = std::min<int64_t>(side.extent, 8);
      tiled.row_threads = kSmallBlock;
      for (const int64_t unroll : {1, 4}) {
        tiled.row_unroll = unroll;
        tiled.column_vector = dividing_vector(tiling.columns.back().length(), 4);
        offer(tiled_plan(region, tiled, context), context, plans);
      }
    }
    return;
  }
}

/// Lines of odd length have no vectors, and start anywhere. A warp takes several runs side by side, or the sectors at
/// the ends of its one run would come from memory again for its neighbours.
void offer_adjacent_runs(const Region& region, Tiling tiling, int64_t runs, const Context& context, Plans& plans) {
  tiling.row_threads = context.target.subgroup_size();
  tiling.column_threads = kLargeBlock / tiling.row_threads;
  for (const auto& [row_unroll, column_unroll] : {std::pair{runs, 2}, {runs, 4}, {2 * runs, 2}}) {
    tiling.row_unroll = row_unroll;
    tiling.column_unroll = column_unroll;
    if (row_unroll * column_unroll * tiling.row_vector * region.terms.size() <= kMostUnrolledTerms)
      offer(tiled_plan(region, tiling, context), context, plans);
  }
}

}  // namespace

void offer_column_reductions(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty() || region.rows.empty()) return;
  Tiling tiling = in_memory_order(region);
  if (has_gemm(region)) offer_gemm_tiles(region, tiling, context, plans);

  const std::vector<Access> accesses = accesses_of(region);
  const int64_t length = volume(region.columns);
  const auto dense_along_rows = [&](const Access& access) {
    return access.bytes * 4 >= accesses[0].bytes && access.stride(tiling.rows.back()) <= 4;
  };
  if (length > kShortRow && std::ranges::none_of(accesses, dense_along_rows)) return;

  const int64_t most = vector_length(accesses, context.target);
  const int64_t widest = dividing_vector(tiling.rows.back().length(), most);
  if (widest < most && length > kShortRow && tiling.rows.back().extent >= kLargeBlock &&
      !region.has(Term::Kind::Scan)) {
    tiling.row_vector = widest;
    offer_adjacent_runs(region, tiling, std::min<int64_t>(most / widest, 8), context, plans);
  }
  const int64_t subgroup = context.target.subgroup_size();
  for (const int64_t vector : {widest, std::max<int64_t>(widest / 4, 1)}) {
    tiling.row_vector = vector;
    const int64_t most_lanes = next_power_of_two(volume(region.rows) / vector);
    for (const int64_t lanes : {kSmallBlock, subgroup, subgroup / 4}) {
      tiling.row_threads = lanes == kSmallBlock ? lanes : std::min(lanes, most_lanes);
      tiling.column_threads = lanes == kSmallBlock ? 1 : kLargeBlock / tiling.row_threads;
      if (tiling.column_threads > 1 && (tiling.column_threads > length || region.has(Term::Kind::Scan))) continue;
      const int64_t each = ceil_div(length, tiling.column_threads);
      for (const int64_t unroll :
           {std::min<int64_t>(each, 4), each * vector <= kShortRow ? each : std::min<int64_t>(each, 8)}) {
        tiling.column_unroll = unroll * vector * region.terms.size() > kMostUnrolledTerms ? 1 : unroll;
        offer(tiled_plan(region, tiling, context), context, plans);
      }
    }
  }
}

}  // namespace warpsmith::strategy
