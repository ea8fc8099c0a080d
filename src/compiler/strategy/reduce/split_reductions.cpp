// A reduction with too few rows to fill the GPU is cut into chunks.
#include <algorithm>
#include <utility>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/reduce/chunks.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {

void offer_split_reductions(const Region& region, const Context& context, Plans& plans) {
  constexpr int64_t kShortestChunk = 64;
  constexpr int64_t kShortestBlockChunk = 2048;
  const int64_t rows = volume(region.rows);
  const int64_t length = volume(region.columns);
  const int64_t threads = int64_t{context.target.multiprocessors} * context.target.threads_per_multiprocessor;
  if (!can_split(region) || rows > 2 * threads) return;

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
