#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// A tensor's elements in row-major order: `reals` for a float type, `integers` for the others.
struct Elements {
  std::vector<double> reals;
  std::vector<int64_t> integers;
};

/// Gives what stands for a float result of an elementwise node.
using StepChange = std::function<double(NodeId, const Node&, double)>;

/// The outputs of `graph`, with floats computed in float64 and rounded only by RoundTo and before an operator that
/// jumps. Each input is host memory laid out as its port says. An index out of range is an InputError, and a graph
/// too large for the host is Undecided.
std::vector<Elements> evaluate(const Graph& graph, std::span<const void* const> inputs,
                               const StepChange& change = nullptr);

}  // namespace warpsmith
