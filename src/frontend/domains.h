#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith::aten {

/// For each input, whether an index or an integer divisor is computed from it. Random values of such an input may
/// stop a kernel, and with it the caller's CUDA context.
std::vector<bool> inputs_that_can_fault(const Graph& graph);

}  // namespace warpsmith::aten
