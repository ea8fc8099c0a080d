// The rules for a loop. Each makes a loop whose body is the derivative of the first one's. `node` is any one of the
// loop's results.
#pragma once

#include <optional>
#include <vector>

#include "ir/value.h"

namespace warpsmith::autodiff {

/// Whether each result may have a tangent, if these operands do.
std::vector<bool> moving_results(const Loop& loop, const std::vector<Value>& of_operands);

/// The tangents of all results, from a loop that carries them beside the state.
std::vector<Value> loop_tangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands);

/// The cotangents of those operands that have a tangent, from a loop that runs the other way.
std::vector<Value> loop_cotangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands,
                                   const std::vector<Value>& of_results, std::optional<int64_t> most_state_bytes);

}  // namespace warpsmith::autodiff
