#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// Whether an output depends on each node.
std::vector<bool> live_nodes(const Graph& graph);

/// The node whose elements `id` has, by way of views and casts between integers.
NodeId behind_views(const Graph& graph, NodeId id);

/// Whether it converts to a type of more bytes.
bool is_widening(const Graph& graph, const Node& node);

/// The node in the float type `type`, if it only widens and rearranges values of that type.
std::optional<NodeId> in_narrower_type(Graph& graph, NodeId id, DType type);

/// Copies the inputs and the live nodes of `graph`. `make` adds the copy of each node that is not an input; the node
/// that it is given already points at the copies of its operands.
Graph rewrite(const Graph& graph, const std::function<NodeId(Graph&, const Node&)>& make);
/// The same for a `make` that also gets the node's number in `graph`, and the copies of those before it.
using MakeCopy = std::function<NodeId(Graph&, const Node&, NodeId, const std::vector<NodeId>&)>;
Graph rewrite(const Graph& graph, const MakeCopy& make);

/// As the first, and in the bodies of loops too. `make` gets each loop with its new body.
Graph rewrite_with_bodies(const Graph& graph, const std::function<NodeId(Graph&, const Node&)>& make);

/// `graph` with these numbers, or expressions of other sizes, for some sizes, whether or not they are in their ranges.
Graph with_sizes(const Graph& graph, const Bindings& values);

/// `graph` with a number for each symbolic size.
Graph specialize(const Graph& graph, const std::map<std::string, int64_t>& sizes);

}  // namespace warpsmith
