// How to deal the rows of several regions out to blocks, so that no block touches what another writes.
#pragma once

#include <vector>

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// The blocks take turns along each region's rows, in row-major order, and each takes a run of them.
struct BlockShares {
  int64_t blocks = 1;
  std::vector<int64_t> runs;  // for each region

  /// The position in a region of a block's row number `own`.
  Index row(size_t region, const Index& block, const Index& own) const {
    return (own / runs[region] * blocks + block) * runs[region] + own % runs[region];
  }
};

/// With as many blocks as it can prove apart, up to `most_blocks`. The regions have the same tensors. Other variables
/// in their offsets, such as a loop's step, may take any values.
BlockShares share_among_blocks(const std::vector<Region>& regions, int64_t most_blocks);

}  // namespace warpsmith::strategy
