#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// A long reduction as several regions: one for each chunk of the columns, and the next for the chunks in order.
struct SplitReduction {
  /// In order. The first one's first row axis counts the chunks. Their tensors are the region's and then the scratch.
  std::vector<Region> regions;
  std::vector<SizedTensor> scratch;
};

bool can_split(const Region& region);
SplitReduction split_reduction(const Region& region, int64_t chunk_length);

}  // namespace warpsmith::strategy
