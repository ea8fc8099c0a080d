#include <algorithm>
#include <utility>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/reduce/chunks.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kShortestChunk = 64;
constexpr int64_t kShortestGemmChunk = 256;
constexpr int64_t kShortestBlockChunk = 2048;
constexpr int64_t kUsualGemmTile = 64 * 128;
constexpr size_t kChunkPlansKept = 2;

/// A length of up to `slack` times `wanted` that keeps offsets simple: a divisor of one column axis times the axes
/// inside it. If there is none, it is a multiple of `unit`.
int64_t chunk_length_near(const Axes& columns, int64_t wanted, double slack, int64_t unit) {
  int64_t inner = 1;
  for (size_t d = columns.size(); d-- > 0; inner *= columns[d].extent) {
    if (inner * columns[d].extent < wanted && d > 0) continue;
    const int64_t count = std::max<int64_t>(wanted / inner, 1);
    const int64_t step = inner == 1 ? 16 : 1;
    const int64_t most = std::min(static_cast<int64_t>(slack * static_cast<double>(count)), count + 4095);
    for (int64_t each = round_up(count, step); each <= most; each += step) {
      if (columns[d].extent % each == 0) return inner * each;
    }
    return inner == 1 ? round_up(count, unit) : inner * count;
  }
  return wanted;
}

/// `first` gives the plans for the region that walks the chunks.
void offer_chunks(const Region& region, int64_t length, const std::function<Plans(const Region&)>& first,
                  const Context& context, Plans& plans) {
  const SplitReduction split = split_reduction(region, length);
  Plans choices = first(with_digit_axes(split.regions[0]));
  choices.resize(std::min(choices.size(), kChunkPlansKept));
  for (size_t n = 1; n < split.regions.size() && !choices.empty(); ++n) {
    const Plan::Step step = best_step(split.regions[n], context);
    for (Plan& plan : choices) plan.steps.push_back(step);
  }
  for (Plan& plan : choices) {
    plan.subject = summary(region);
    plan.parameters.add("split", length,
                        has_contraction(region) ? "; split-K in chunks of {0}" : "; split into chunks of {0}");
    plan.scratch.insert(plan.scratch.begin(), split.scratch.begin(), split.scratch.end());
    offer(std::move(plan), context, plans);
  }
}

/// Split-K: a GEMM with too few tiles for the GPU gets a few chunks of its depth.
void offer_split_k(const Region& region, const Context& context, Plans& plans) {
  const int64_t length = volume(region.columns);
  const int64_t tiles = ceil_div(volume(region.rows), kUsualGemmTile);
  const auto on_tensor_cores = [&](const Region& chunks) {
    Plans found;
    offer_wgmma_gemms(chunks, context, found);
    rank(found);
    return found;
  };
  int64_t previous = 0;
  for (const int64_t scale : {1, 2, 4}) {
    const int64_t wanted = std::max(
        ceil_div(length, std::max<int64_t>(context.target.multiprocessors * scale / tiles, 1)), kShortestGemmChunk);
    const int64_t chunk = chunk_length_near(in_memory_order(region).columns, wanted, /*slack=*/1.125, /*unit=*/128);
    if (chunk < length && chunk != std::exchange(previous, chunk))
      offer_chunks(region, chunk, on_tensor_cores, context, plans);
  }
}

}  // namespace

void offer_splits(const Region& region, const Context& context, Plans& plans) {
  const int64_t rows = volume(region.rows);
  const int64_t length = volume(region.columns);
  const int64_t threads = int64_t{context.target.multiprocessors} * context.target.threads_per_multiprocessor;
  if (!can_split(region) || length < 4 * kShortestChunk) return;
  if (has_contraction(region)) offer_split_k(region, context, plans);
  if (rows > 2 * threads) return;

  const Tiling order = in_memory_order(region);
  const std::optional<Axis> densest = accesses_of(region)[0].densest(region.rows + region.columns);
  const bool by_rows = densest && find_axis(region.rows, densest->name) != nullptr;
  // A row that a block walks should give it a few thousand elements; one that a thread walks, a few dozen.
  const int64_t wanted_rows = by_rows ? threads : threads / kLargeBlock;
  int64_t previous = 0;
  for (const int64_t scale : {1, 2, 8}) {
    const int64_t wanted =
        std::max(length / ceil_div(wanted_rows * scale, rows), by_rows ? kShortestChunk : kShortestBlockChunk);
    const int64_t chunk = chunk_length_near(order.columns, std::min(wanted, std::max(length / 2, kShortestChunk)),
                                            /*slack=*/2, /*unit=*/16);
    if (chunk >= length || chunk == std::exchange(previous, chunk) || rows >= wanted_rows * scale) continue;
    offer_chunks(
        region, chunk, [&](const Region& chunks) { return single_launch_plans(chunks, context); }, context, plans);
  }
}

}  // namespace warpsmith::strategy
