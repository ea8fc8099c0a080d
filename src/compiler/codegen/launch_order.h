#pragma once

#include <vector>

#include "compiler/executable/executable.h"

namespace warpsmith {

/// The numbers of generated code's launches, in an order that lowers the peak of a caller who runs it in legs and
/// frees the `expiring` inputs. A large gradient may then wait until what was saved has gone. Launches stay as they
/// are listed, near their operands in the caches, unless they add to the peak and legs save `least_saving` bytes.
std::vector<int> order_for_memory(const Executable& whole, const std::vector<bool>& expiring, int64_t least_saving);

}  // namespace warpsmith
