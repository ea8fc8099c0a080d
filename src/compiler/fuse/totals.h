// A reduction that walks a tensor which another region has at hand can be made there, as a *total*: a store of that
// region which reduces over some of its rows. A row reduction then also sums its columns, as a norm's backward pass
// does, and a GEMM's tiles give a batch norm's statistics or a bias's gradient.
#pragma once

#include <utility>

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// The axes along which a region's totals are stored. All have the same.
Axes total_axes(const Region& region);

/// Those over which they reduce.
Axes axes_under_totals(const Region& region);

/// A GEMM without its totals, and the reduction that makes those from what it stored. They count tensors as it does.
std::pair<Region, Region> apart_from_totals(const Region& region);

/// Says whether the regions `after`, of which the first has the totals, are to take the places of those `before`.
using AcceptTotals = std::function<bool(const std::vector<Region>& after, const std::vector<Region>& before)>;

/// Makes totals wherever `accept` takes them. The work on their results stays where it was. Sizes must be fixed.
void make_totals(Fusion& fusion, const AcceptTotals& accept);

}  // namespace warpsmith
