#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith {

/// A few lines that tell a reader what a region computes, with `names` for its tensors. No program reads them.
std::string formula_of(const Region& region, const std::vector<std::string>& names);

}  // namespace warpsmith
