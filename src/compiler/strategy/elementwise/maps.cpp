#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr double kLeastReusedBytes = 4096;  // of a broadcast operand, for tiles that read it less often
constexpr int kMostVectorisedTerms = 400;   // with more, one element fills a thread's registers

void offer_flat(const Region& region, Tiling tiling, int64_t vector, const Context& context, Plans& plans) {
  const int64_t elements = volume(region.rows);
  const Index inner = tiling.rows.empty() ? 1 : tiling.rows.back().length();
  for (const int64_t length : {vector, vector / 2, dividing_vector(inner, vector), int64_t{1}}) {
    if (length > elements || (length > 1 && region.terms.size() > kMostVectorisedTerms)) continue;
    tiling.row_vector = length;
    for (const auto& [threads, unroll] : {std::pair{128, 1}, {256, 2}, {256, 4}, {512, 1}}) {
      if (unroll > 1 &&
          (threads * unroll * length > elements || unroll * length * region.terms.size() > kMostUnrolledTerms / 4))
        continue;
      tiling.row_threads = threads;
      tiling.row_unroll = unroll;
      offer(tiled_plan(region, tiling, context), context, plans);
    }
  }
}

/// Each thread has a square of elements, which it reads in vectors one way and writes in vectors the other way.
void offer_transposing(const Region& region, Tiling tiling, const Axis& side, int64_t vector, const Context& context,
                       Plans& plans) {
  tiling.set_side(side);
  for (const int64_t most : {std::min<int64_t>(vector, 8), vector / 2}) {
    tiling.row_vector = dividing_vector(tiling.rows.back().length(), most);
    tiling.side_vector = side.extent <= 8 ? side.extent : dividing_vector(side.length(), most);
    if (tiling.row_vector * tiling.side_vector * region.terms.size() > kMostUnrolledTerms) continue;
    const int64_t side_limit = next_power_of_two(ceil_div(side.extent, tiling.side_vector));
    for (const auto& [along, across] :
         {std::pair<int64_t, int64_t>{8, 8}, {8, 16}, {16, 8}, {16, 16}, {8, 32}, {32, 8}, {16, 32}, {32, 16}}) {
      tiling.side_threads = std::min(across, side_limit);
      tiling.row_threads = along * across / tiling.side_threads;
      for (const bool staged : {true, false}) {
        tiling.stage_side = staged;
        if (along > across && !staged) continue;
        offer(tiled_plan(region, tiling, context), context, plans);
      }
    }
  }
}

/// Each thread takes several steps along an axis that an operand ignores, and reads that operand once for all of them.
void offer_reusing(const Region& region, Tiling tiling, const Axis& side, int64_t vector, const Context& context,
                   Plans& plans) {
  tiling.set_side(side);
  tiling.row_vector = dividing_vector(length_of(tiling.rows), vector);
  for (const auto& [threads, steps] : {std::pair{128, 2}, {128, 4}, {256, 2}, {256, 4}}) {
    tiling.row_threads = threads;
    tiling.side_vector = steps;
    if (steps <= side.extent && steps * vector * region.terms.size() <= kMostUnrolledTerms / 2)
      offer(tiled_plan(region, tiling, context), context, plans);
  }
}

}  // namespace

void offer_maps(const Region& region, const Context& context, Plans& plans) {
  if (!region.columns.empty()) return;
  const std::vector<Access> accesses = accesses_of(region);
  const int64_t vector = vector_length(accesses, context.target);
  const Tiling tiling = in_memory_order(region);
  offer_flat(region, tiling, vector, context, plans);
  if (tiling.rows.size() < 2) return;

  std::optional<Axis> transposed;
  std::optional<Axis> ignored;
  for (const Access& access : accesses) {
    const std::optional<Axis> densest = access.densest(tiling.rows);
    if (!transposed && densest && densest != tiling.rows.back() && access.stride(tiling.rows.back()) > 2)
      transposed = densest;
    if (ignored || densest != tiling.rows.back() || access.bytes < kLeastReusedBytes) continue;
    for (const Axis& axis : tiling.rows) {
      if (!access.offset.uses(axis.name)) ignored = axis;
    }
  }
  if (transposed) offer_transposing(region, tiling, *transposed, vector, context, plans);
  if (ignored) offer_reusing(region, tiling, *ignored, vector, context, plans);
}

}  // namespace warpsmith::strategy
