// PyTorch's higher-order operators. Each takes its functions as graphs, and gives a node for each result. The graphs'
// last inputs are the tensors that they capture, which are the last of `operands`.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith::aten {

using Nodes = std::vector<NodeId>;

/// `step` maps the `carried` values and a slice of each of the `sliced` ones to the next values and those to stack.
Nodes lower_scan(Graph& graph, const Graph& step, const Nodes& operands, int carried, int sliced);

/// The gradients of the operands at the places `wanted`, given one for each result of the scan that holds floats.
Nodes lower_scan_backward(Graph& graph, const Graph& step, const Nodes& operands, int carried, int sliced,
                          const Nodes& gradients, const std::vector<int>& wanted);

/// `combine` maps two slices of each scanned operand, the earlier ones first, to one of each.
Nodes lower_associative_scan(Graph& graph, const Graph& combine, const Nodes& operands);

/// Both functions take the carried values.
Nodes lower_while_loop(Graph& graph, const Graph& condition, const Graph& step, const Nodes& operands);

Nodes lower_cond(Graph& graph, NodeId condition, const Graph& if_true, const Graph& if_false, const Nodes& operands);

/// The same gradients for any function, which adds its results to the graph that it is given.
Nodes lower_backward(Graph& graph, const std::function<Nodes(Graph&, const Nodes&)>& function, const Nodes& operands,
                     const Nodes& gradients, const std::optional<std::vector<int>>& wanted = {});

}  // namespace warpsmith::aten
