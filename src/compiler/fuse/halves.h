#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// A map that concatenates two halves, each made of a reduction's results one for one, becomes that reduction's
/// epilogue. So the gradient of a gated layer with one matrix is stored by the GEMM before it. Sizes must be fixed.
void store_halves_in_epilogues(Fusion& fusion);

}  // namespace warpsmith
