#pragma once

#include <optional>

#include "ir/graph.h"

namespace warpsmith {

/// For a node that only rearranges another's elements, and lies in memory as `spec` says, the other's strides there.
std::optional<Shape> source_strides(const Graph& graph, NodeId id, const SizedTensor& spec);

}  // namespace warpsmith
