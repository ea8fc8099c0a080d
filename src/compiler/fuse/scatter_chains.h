#pragma once

#include "compiler/fuse/parts.h"

namespace warpsmith {

/// A scatter into the result of another, as in `x.index_add(0, a, f).index_add(0, b, -f)`, goes on in the same memory
/// if nothing else needs the first result. The two then share a kernel if the estimate is better for it.
void join_scatter_chains(Fusion& fusion, const Estimator& estimate);

}  // namespace warpsmith
