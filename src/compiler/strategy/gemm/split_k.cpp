// Split-K: a GEMM with too few tiles for the GPU gets a few chunks of its depth.
#include <utility>

#include "compiler/strategy/reduce/chunks.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {

void offer_split_k(const Region& region, const Context& context, Plans& plans) {
  constexpr int64_t kShortestGemmChunk = 256;
  constexpr int64_t kUsualGemmTile = 64 * 128;
  if (!can_split(region) || !has_gemm(region)) return;
  const int64_t length = volume(region.columns);
  const int64_t tiles = ceil_div(volume(region.rows), kUsualGemmTile);
  const auto in_tiles = [&](const Region& chunks) {
    Plans found;
    offer_wgmma_gemms(chunks, context, found);
    if (context.target.features().copies_through_registers) {
      offer_warp_gemms(chunks, context, found);
      offer_pairwise(chunks, context, found);
    }
    rank(found);
    return found;
  };
  int64_t previous = 0;
  for (const int64_t scale : {1, 2, 4}) {
    const int64_t wanted = std::max(
        ceil_div(length, std::max<int64_t>(context.target.multiprocessors * scale / tiles, 1)), kShortestGemmChunk);
    const int64_t chunk = chunk_length_near(in_memory_order(region).columns, wanted, /*slack=*/1.125, /*unit=*/128);
    if (chunk < length && chunk != std::exchange(previous, chunk))
      offer_chunks(region, chunk, in_tiles, context, plans);
  }
}

}  // namespace warpsmith::strategy
