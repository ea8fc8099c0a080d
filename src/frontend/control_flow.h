// PyTorch's higher-order operators. Each takes its functions as graphs, and gives a node for each result. The graphs'
// last inputs are the tensors that they capture, which are the last of `operands`.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith::aten {

using Nodes = std::vector<NodeId>;

/// `step` maps the `carried` values and a slice of each of the `sliced` ones to the next values and those to stack.
Nodes lower_scan(Graph& graph, const Graph& step, const Nodes& operands, int carried, int sliced);

/// `combine` maps two slices of each scanned operand, the earlier ones first, to one of each.
Nodes lower_associative_scan(Graph& graph, const Graph& combine, const Nodes& operands);

/// Both functions take the carried values.
Nodes lower_while_loop(Graph& graph, const Graph& condition, const Graph& step, const Nodes& operands);

Nodes lower_cond(Graph& graph, NodeId condition, const Graph& if_true, const Graph& if_false, const Nodes& operands);

}  // namespace warpsmith::aten
