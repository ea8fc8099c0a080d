#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// A node for each element of a small tensor, in row-major order.
using Scalars = std::vector<NodeId>;

constexpr int64_t kMostScalarSteps = 200'000;

/// Adds the work of `small` to `graph` element by element, and gives its outputs. An argument's nodes are 0-d or all
/// have one shape, over which the work is then batched. Constants are folded, and a product with a constant 0 is 0.
/// An InputError for a sort, a while loop, ragged rows, or more than `kMostScalarSteps`.
std::vector<Scalars> in_scalars(const Graph& small, Graph& graph, std::span<const Scalars> arguments);

}  // namespace warpsmith
