#pragma once

#include <optional>

#include "ir/graph.h"

namespace warpsmith {

/// A small integer scan or reduction that depends on no input, as an index expression, if it is linear in its
/// coordinates. Masks that models build from positions then stay conditions on positions, which hide whole tiles.
std::optional<Index> as_linear(const Graph& graph, const Node& reduction);

}  // namespace warpsmith
