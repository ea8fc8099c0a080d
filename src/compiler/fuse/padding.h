#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Starts the long, odd rows of a product's factor on whole lines, where the factor only passes between regions, so
/// that the copy engine can read it in place.
void pad_factors(Fusion& fusion);

}  // namespace warpsmith
