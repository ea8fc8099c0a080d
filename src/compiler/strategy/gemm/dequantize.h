#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// `region` with each conversion of a small bit field to a float done without the slow conversion unit: the field is
/// masked into the fraction of a float whose exponent gives its lowest bit the weight 1, and that float's leading 1 is
/// taken off again. The values are exactly the same.
Region with_quick_decoding(const Region& region);

}  // namespace warpsmith::strategy
