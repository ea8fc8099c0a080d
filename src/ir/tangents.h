// The rules of differentiation: each primitive's tangent, from its operands and theirs.
#pragma once

#include <vector>

#include "ir/value.h"

namespace warpsmith::autodiff {

/// Adds the tangents of `outputs` to `graph`, given the `seeds` of `inputs`. They are linear in the seeds by their
/// form, so that they can be transposed.
std::vector<Value> tangents(Graph& graph, const std::vector<NodeId>& inputs, const std::vector<Value>& seeds,
                            const std::vector<NodeId>& outputs);

}  // namespace warpsmith::autodiff
