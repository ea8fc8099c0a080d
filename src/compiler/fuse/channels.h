#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// For each convolution whose result another one reads, the axis that the second sums over; -1 for every other node. A
/// result that is dense along it reaches the tensor cores with no copy.
std::vector<int> channel_axes(const Graph& graph);

}  // namespace warpsmith
