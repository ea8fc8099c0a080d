// The transpose of the linear part of a graph, which turns forward mode into reverse mode.
#pragma once

#include <optional>
#include <vector>

#include "ir/value.h"

namespace warpsmith::autodiff {

/// Adds the cotangents of `inputs` to `graph`, given those of `outputs`. On the way it adds inputs for tangents, which
/// the cotangents do not read.
std::vector<Value> cotangents(Graph& graph, const std::vector<NodeId>& inputs, const std::vector<NodeId>& outputs,
                              const std::vector<Value>& of_outputs, std::optional<int64_t> most_state_bytes);

}  // namespace warpsmith::autodiff
