// What the Python edge needs to know of a lowered graph.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith::aten {

/// For each input, whether an index, an integer divisor or a while loop's condition is computed from it. Random
/// values of such an input may stop a kernel, and with it the caller's CUDA context, or keep a loop from ending.
std::vector<bool> inputs_that_can_fault(const Graph& graph);

/// Whether a run of rows (positions along axis 0) of every output depends only on the same run of some inputs and on
/// the whole of the others, so that a reference too large for memory can be computed a run at a time. If so, gives the
/// axis to cut for each input, or -1 to keep it whole. `graph` has no symbolic sizes.
std::optional<std::vector<int>> axes_to_slice(const Graph& graph);

}  // namespace warpsmith::aten
