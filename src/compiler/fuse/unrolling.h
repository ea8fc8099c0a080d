#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith {

/// For a copier: folds the guards and choices that new values of the axes settle.
std::optional<TermId> folded(Terms& terms, const Term& term);

/// `region` with one axis written out. If that is a column, its reductions are sums and extremes with no guard along
/// it.
Region unrolled(const Region& region, const Axis& axis);

/// A map in which each row does two of the map's: those that are `gap` apart along an axis.
Region in_pairs(const Region& map, size_t axis, int64_t gap);

/// `region` with the work for all the subpixels of a stride written out at each point, as the gradient of a strided
/// window has them. Each subpixel then has only the taps that reach it, and shares its loads with the others.
std::optional<Region> with_subpixels_unrolled(const Region& region);

}  // namespace warpsmith
