// What to draw for a region's inputs, so that its plans can be timed alone.
#pragma once

#include <optional>
#include <vector>

#include "compiler/fuse/region.h"
#include "runtime/device/random_fill.h"

namespace warpsmith {

/// The ranges that keep a region's looked-up indices legal and spread them over their tables, or nothing if they are
/// computed in some other way.
std::optional<std::vector<InputRule>> rules_for(const Region& region);

}  // namespace warpsmith
