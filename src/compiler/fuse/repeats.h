// Which of a scatter's updates go to the same element.
#pragma once

#include <map>
#include <optional>

#include "ir/axis.h"
#include "ir/graph.h"

namespace warpsmith {

/// Updates can meet only if they differ along `axes` alone. Both tensors are integers in the updates' shape.
struct Repeats {
  Axes axes;       // among the updates' coordinates
  NodeId last;     // the position along `axes` of the last update that goes where this one does
  NodeId is_last;  // 1 if that is this one, and 0 if not
};

/// Nothing if no two updates can meet, whatever the index operands hold. Otherwise it adds work to `graph` that grows
/// with the number of indices, and not with the slab that each one moves.
std::optional<Repeats> find_repeats(Graph& graph, const Node& scatter);

/// The axes of a scatter's base that it writes whole and in order, each with the axis of the updates that it follows,
/// where nothing else varies along that.
std::map<int, int> slab_axes(const Graph& graph, const Node& scatter);

/// Whether no two updates can meet.
bool has_distinct_targets(const Graph& graph, const Node& scatter);

}  // namespace warpsmith
