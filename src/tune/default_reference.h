#pragma once

#include "tune/tune.h"

namespace warpsmith {

/// The reference for a graph that has no PyTorch code behind it: the float64 evaluator, or, for a large graph on a GPU,
/// the graph itself compiled in float64.
Reference default_reference(const Graph& graph, const std::shared_ptr<Device>& device);

/// The judge's verdict on a program for `graph`, with the options' reference and rules, or else the graph's own.
Verdict verify_graph(const Graph& graph, const Program& program, const std::shared_ptr<Device>& device,
                     const TuneOptions& options);

/// The elements of all the graph's nodes, which is about how many steps it takes to compute them one at a time.
double element_steps(const Graph& graph);
constexpr double kMostSimulatedSteps = 2e7;

/// `graph` with every float computed in float64 and rounded where the evaluator rounds it, and with contiguous outputs
/// of f64 and i64.
Graph widened(const Graph& graph);

}  // namespace warpsmith
