#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// A long fold as several regions: one folds each chunk of the columns, and the next folds the chunks in order.
struct SplitFold {
  /// In order. The first one's first row axis counts the chunks. Their tensors are the region's and then the scratch.
  std::vector<Region> regions;
  std::vector<SizedTensor> scratch;
};

bool can_split(const Region& region);
SplitFold split_fold(const Region& region, int64_t chunk_length);

}  // namespace warpsmith::strategy
