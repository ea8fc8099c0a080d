// The softmax reducer gives a maximum m and the sum of exp(x - m). Most results would be the same for any other m.
// Their derivatives may hold m fixed, which leaves out terms that cancel, and a search for the maximum's place.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith::autodiff {

/// For each field of a softmax reducer, whether `outputs` are proved not to depend on the choice of m.
std::vector<bool> cancelling_shifts(const Graph& graph, const std::vector<NodeId>& outputs);

}  // namespace warpsmith::autodiff
