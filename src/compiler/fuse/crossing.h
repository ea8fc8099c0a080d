// Two GEMM chains may share their inner GEMMs and sum along different sides of the result, as dQ and dK do. In one
// region, the second's sum is *crossed*: its own axes are some of the rows, and it is stored for each column.
#pragma once

#include <utility>

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// A region has at most one.
std::optional<TermId> crossed_sum(const Region& region);

/// The axes along which a store that needs the crossed sum runs: all but those of the sum.
Axes crossed_axes(const Region& region);

bool is_crossed(const Region& region, const Region::Store& store);

/// The two regions that a crossed one was made of, the crossed sum's last. They count tensors as it does.
std::pair<Region, Region> uncrossed(const Region& region);

/// Joins each such pair of regions, if `accept` takes the result.
void cross_chains(Fusion& fusion, const std::function<bool(const Region&)>& accept);

}  // namespace warpsmith
