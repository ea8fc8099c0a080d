#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith {

/// Copies terms as a TermCopier does, and folds the guards and choices that the axes' new values settle.
TermCopier folding_copier(const Terms& from, Terms& to, Bindings axes);

/// `region` with the work for all the subpixels of a stride written out at each point, as the gradient of a strided
/// window has them. Each subpixel then has only the taps that reach it, and shares its loads with the others.
std::optional<Region> with_subpixels_unrolled(const Region& region);

}  // namespace warpsmith
