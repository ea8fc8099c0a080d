// The rules of differentiation: each primitive's tangent, from its operands and theirs.
#pragma once

#include <functional>
#include <vector>

#include "ir/value.h"

namespace warpsmith::autodiff {

/// The tangents of all results of a loop, from one of those results and the tangents of its operands.
using LoopRule = std::function<std::vector<Value>(Graph&, const Node&, const std::vector<Value>&)>;

/// Adds the tangents of `outputs` to `graph`, given the `seeds` of `inputs`. They are linear in the seeds by their
/// form, so that they can be transposed.
std::vector<Value> tangents(Graph& graph, const std::vector<NodeId>& inputs, const std::vector<Value>& seeds,
                            const std::vector<NodeId>& outputs, const LoopRule& of_loop);

}  // namespace warpsmith::autodiff
