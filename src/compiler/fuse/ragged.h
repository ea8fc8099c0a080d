// A ragged loop is a region whose columns are all the entries of all rows, and whose reductions and stores along them
// are guarded to one row's: `start <= column && column < end`, with both ends looked up. So every pass and plan that is
// right for guards is right for it, and the ragged strategies make it quick.
#pragma once

#include <optional>
#include <vector>

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// The Lookup terms of a row's first entry, and of the one after its last.
struct RaggedSpan {
  TermId start = -1;
  TermId end = -1;

  Index holds(const Region& region) const;
  bool operator==(const RaggedSpan&) const = default;
};

/// The span to which all of a region's work along its columns keeps, if there is one.
std::optional<RaggedSpan> ragged_span(const Region& region);

/// The tensors of entries that depend on their row, by way of a Repeat. Only a ragged loop knows an entry's row, so
/// they are computed inside one, and reach memory only if something else reads them.
struct EntryTensors {
  std::vector<NodeId> offsets;  // for each node; -1 if it is no such tensor
  std::vector<bool> kept;

  explicit EntryTensors(const Graph& graph);
  bool has(NodeId id) const { return offsets[id] >= 0; }
};

/// Whether each node is a number for each entry that only the loops over one set of ragged rows read. They share a
/// kernel, so it costs nothing to leave it in registers, however many of them read it.
std::vector<bool> scalars_of_entries(const Graph& graph, const EntryTensors& entries);

}  // namespace warpsmith
