#pragma once

#include "compiler/fuse/parts.h"

namespace warpsmith {

/// Has the readers of a large tensor compute its elements themselves, wherever the estimate is clearly better for it.
/// That fuses the steps of a stencil, and keeps what belongs to each pair of neighbours out of memory. The fusion has
/// fixed sizes.
void inline_where_it_pays(Fusion& fusion, const Estimator& estimate);

}  // namespace warpsmith
