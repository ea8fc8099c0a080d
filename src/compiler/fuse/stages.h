#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// Whether each node is a stage: computed once and named, where any other is computed wherever it is read. A stage
/// reaches memory only if some reader can't share its kernel. `graph` has only live nodes and inputs.
std::vector<bool> choose_stages(const Graph& graph);

/// Whether a reduction is so short that it is written out as elementwise work.
bool is_unrolled(const Graph& graph, const Node& node);

}  // namespace warpsmith
