#pragma once

#include "compiler/fuse/fuse.h"
#include "ir/support/target.h"

namespace warpsmith {

/// Starts the long, odd rows of a GEMM's operand on whole lines, where the operand only passes between regions, so
/// that TMA can read it in place.
void pad_operands(Fusion& fusion, const Target& target);

}  // namespace warpsmith
