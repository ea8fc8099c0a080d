// A graph's derivatives, as graphs. Forward mode has one rule for each primitive (tangents.h). Reverse mode has none of
// its own: it transposes the linear graph that those rules make (transposition.h). A loop has a rule for each mode
// (loop_derivatives.h).
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

struct DerivativeOptions {
  /// Places in Graph::inputs() and Graph::outputs(), which must hold floats. With none given, all that do.
  std::optional<std::vector<int>> inputs;
  std::optional<std::vector<int>> outputs;
  /// Whether all of the graph's own outputs come first. An update is then an ordinary output.
  bool keep_outputs = false;
  /// Reverse mode takes checkpoints in a loop whose states would take more. By default it goes by the loop's operands.
  std::optional<int64_t> most_state_bytes;
};

/// Forward mode. Takes the graph's inputs and then "NAME.tangent" for each chosen input, and gives "NAME.tangent" for
/// each chosen output. A suffix is repeated until the name is new. The new ports are contiguous.
Graph jvp(const Graph& graph, const DerivativeOptions& options = {});

/// Reverse mode. Takes the graph's inputs and then "NAME.grad" for each chosen output, and gives "NAME.grad" for each
/// chosen input. It computes again whatever it needs of the graph.
Graph vjp(const Graph& graph, const DerivativeOptions& options = {});

}  // namespace warpsmith
