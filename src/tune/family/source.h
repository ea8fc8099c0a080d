#pragma once

#include <cmath>
#include <functional>
#include <optional>

#include "ir/graph.h"
#include "tune/family/facts.h"
#include "verify/judge/verify.h"

namespace warpsmith::family {

/// How to judge the problem at some sizes. Where the reference or the rules are empty, they come from the graph.
struct Case {
  Reference reference;
  std::vector<InputRule> rules;
};

/// One trace of a problem whose sizes are symbols.
struct Source {
  Domain domain;
  /// The graph with an expression or a number for each size. An InputError if it needs a number where it gets none.
  std::function<Graph(const Shape& sizes)> graph_for;
  /// Nothing where a guard fails that the domain can't express. What the case points to lives until the next call.
  std::function<std::optional<Case>(const Extents& values, const Graph& at_values)> case_at;
  /// If it is not empty, it stands for the graph and the cases, and accepted members are cached under it.
  std::string identity;
  /// The element steps at which the judge takes it, at most.
  double most_judged_steps = INFINITY;
};

/// A graph with sizes, which come in the order of their names.
Source source_of(const Graph& graph);

/// The graph for all of `box`. An InputError, with the reason, unless it is well formed there.
Graph graph_over(const Source& source, const Box& box);

/// Whether inputs that keep every index in range can be made for any sizes. On a GPU, one that is out of range would
/// end the caller's context.
bool can_sample(const Graph& graph);

}  // namespace warpsmith::family
