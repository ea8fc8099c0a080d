#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Gives one launch to several maps of one length that need nothing from each other, and take no longer than a launch
/// does. An optimizer's step has hundreds.
void join_small_maps(Fusion& fusion);

}  // namespace warpsmith
