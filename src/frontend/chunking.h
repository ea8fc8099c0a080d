// Linear recurrences (linear_form.h) of a matrix, a chunk of steps at a time. What needs no state is done for all
// chunks at once, and the rest is a `finite` loop of a few GEMMs.
//
// Chunks only add and multiply, so a NaN or an infinity that arises in them reaches their results. It may be the wrong
// one, or too early: a rare branch then takes the steps as they were written.
#pragma once

#include "ir/derivatives.h"

namespace warpsmith::aten {

/// Loops inside others stay as they are.
Graph with_recurrences_chunked(const Graph& graph);

/// What `vjp` gives without `keep_outputs`, by way of the chunks. With `tf32`, their GEMMs may use that.
Graph vjp_in_chunks(const Graph& graph, DerivativeOptions options, bool tf32);

}  // namespace warpsmith::aten
