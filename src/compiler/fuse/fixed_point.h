#pragma once

#include "ir/graph.h"

namespace warpsmith {

/// `graph` with every scatter that adds floats done in fixed point. Integers add up alike in any order, so the atomics
/// give the same bits every time. A scatter that multiplies floats has no such form, and is an InputError.
Graph with_fixed_point_scatters(const Graph& graph);

}  // namespace warpsmith
