#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Runs a region as soon as it can if that helps to free more than it stores. A backward pass then makes each weight's
/// gradient while its operand is at hand, and does not keep every layer's until the end.
void shorten_lives(Fusion& fusion);

}  // namespace warpsmith
