#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Keeps small vectors and matrices in registers. The fuser gives a thread one element, so it parts two regions where
/// one reads several components of what the other makes, as a 3 by 3 matmul does. Here a thread takes all the
/// components instead, and the two become one. The fusion has fixed sizes.
void keep_components_in_registers(Fusion& fusion);

}  // namespace warpsmith
