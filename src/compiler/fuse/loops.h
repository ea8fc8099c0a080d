// Graphs with loops. The fuser sees only pieces that have none: the work between loops, and one step of each.
#pragma once

#include <functional>

#include "compiler/fuse/fuse.h"
#include "ir/loop.h"

namespace warpsmith {

/// Cuts a graph that has no loops, and that `repeats` if it is in one.
using CutPiece = std::function<Fusion(const Graph& piece, bool repeats)>;

/// With no choice that needs a target.
Fusion cut_plainly(const Graph& piece, bool repeats);

/// The regions that `cut` makes of each piece, joined. A step reads and writes slices of what is sliced and stacked,
/// and updates its state in place, so its regions know nothing of the loop. With no target, each step runs by launches.
/// With one, linear recurrences take many at a time, and some loops take them all in one kernel.
Fusion cut_around_loops(const Graph& graph, const CutPiece& cut, const Target* target);

/// `graph` with each run of at least `fewest` evenly spaced slice assignments made one, of all its slices.
/// Nothing if it has none.
std::optional<Graph> with_assignments_stacked(const Graph& graph, size_t fewest);

/// Fewer repeats plan quickly as they are, and neighbours among them may share kernels.
constexpr int kFewestRolled = 32;

/// `graph` with each long run of like steps, as a traced Python loop leaves, made a loop again. Nothing if it has none.
std::optional<Graph> with_repeats_rolled(const Graph& graph, int fewest = kFewestRolled);

/// `graph` with the work that does not depend on a counted loop's state done ahead of it: once if it is the same at
/// every step, and otherwise for all steps together, so that a projection of each slice becomes one GEMM. A tile loop
/// on the target keeps its work.
Graph with_work_hoisted(const Graph& graph, const Target* target = nullptr);

}  // namespace warpsmith
