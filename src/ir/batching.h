// Work on one slice, done for all the slices at once, as vmap does it.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace warpsmith {

bool can_batch(const Node& node);

/// Adds `node` for each of `count` slices, along a new first axis. Its operands are nodes of `graph`; those that are
/// `batched`, at least one, have that axis, and the others serve every slice.
NodeId add_batched(Graph& graph, Node node, const std::vector<bool>& batched, int64_t count);

/// The outputs of `body` for `count` slices at once. Its first `batched` arguments have that axis.
std::vector<NodeId> on_all_slices(Graph& graph, const Graph& body, const std::vector<NodeId>& arguments,
                                  int64_t batched, int64_t count);

}  // namespace warpsmith
