// Linear recurrences (linear_form.h) of a matrix, a chunk of steps at a time. Inside the chunks the work is GEMMs, for
// all chunks at once, and a loop is left only to carry the state from one to the next.
//
// Chunks only add and multiply, so a NaN or an infinity that arises in them reaches their results. It may be the wrong
// one, or too early: a rare branch then takes the steps as they were written.
#pragma once

#include "ir/derivatives.h"

namespace warpsmith::aten {

/// Loops inside others stay as they are.
Graph with_recurrences_chunked(const Graph& graph);

/// What `vjp` gives without `keep_outputs`, by way of the chunks.
Graph vjp_in_chunks(const Graph& graph, DerivativeOptions options);

}  // namespace warpsmith::aten
