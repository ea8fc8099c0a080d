#pragma once

#include "ir/graph.h"

namespace warpsmith::aten {

/// `graph` with each linear recurrence (linear_form.h) of a matrix taken a chunk of steps at a time. Inside the chunks
/// the work is GEMMs, for all chunks at once, and a loop is left only to carry the state from one to the next.
Graph with_recurrences_chunked(const Graph& graph);

}  // namespace warpsmith::aten
