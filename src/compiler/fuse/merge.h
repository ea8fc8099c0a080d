#pragma once

#include <string>
#include <variant>

#include "compiler/fuse/region.h"

namespace warpsmith {

/// One region that does the work of both, in which `later` takes what `earlier` stores straight from its terms; or the
/// reason why there is none. Both are on the axes that StageLowering gives, and count tensors alike. They are lined up
/// by a tensor that `later` reads and `earlier` writes or, failing that, by one that both read.
std::variant<Region, std::string> merge(const Region& earlier, const Region& later);

}  // namespace warpsmith
