// Linear recurrences (linear_form.h) of a matrix, a chunk of steps at a time. What needs no state is done for all
// chunks at once, and the rest is a `finite` loop of a few GEMMs.
//
// Chunks only add and multiply, so a NaN or an infinity that arises in them reaches their results. It may be the wrong
// one, or too early: a rare branch then takes the steps as they were written.
#pragma once

#include "ir/derivatives.h"
#include "ir/loop_parts.h"

namespace warpsmith::aten {

/// Loops inside others stay as they are.
Graph with_recurrences_chunked(const Graph& graph);

/// Whether it only moves, adds or multiplies floats, so that it passes on any NaN.
bool is_linear_work(const Node& node);

/// For each node, whether all that reaches the outputs from it is rounded to 16 bits, with only such work before that.
std::vector<bool> rounded_soon(const Graph& graph);

/// The `results` of a faster form of `call`, or by a rare branch its own, if any `checked` node holds a NaN or an
/// infinity. `types` has the type that is kept of each result in use, by its place.
std::vector<NodeId> redone_if_special(Graph& graph, const std::vector<NodeId>& checked, const LoopCall& call,
                                      const std::map<int, DType>& types, std::vector<NodeId> results);

/// What `vjp` gives without `keep_outputs`, by way of the chunks. With `tf32`, their GEMMs may use that.
Graph vjp_in_chunks(const Graph& graph, DerivativeOptions options, bool tf32);

}  // namespace warpsmith::aten
