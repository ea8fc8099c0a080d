// The rewrites and analyses of a graph that come before it is cut into regions. Each has a file of its own.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith {

/// Rewrites the cases that no kernel should have to know:
///   a reduction of nothing    ->  a constant
///   one of positions alone    ->  an index expression, if it is linear
///   a sum of a one-hot row    ->  its one value
///   a sum of exp(x - max)     ->  that of the online softmax
///   a shifted scan            ->  the scan of its shifted operand
///   a slice of a first piece  ->  a view of that piece, not of the concatenation or the padded tensor
///   the new value of an input ->  a chain of scatters into it (updates.h), which the next three leave alone
///   a scatter of a slice      ->  a view of it
///   a scatter that overwrites ->  the last update's place by an atomic max, then a gather, so that the last one wins
///   a scatter of a small type ->  one of 32 bits between casts
///   a sparse scatter + a GEMM ->  a scatter into the GEMM's result
///   a sort                    ->  one of integer keys, by `with_key_sorts`
Graph normalize(const Graph& graph);

/// `graph` with only sorts that give the values of i32 or i64 keys, ascending. Work before and after them makes the
/// keys and reads them, and a top-k of long rows looks only at the groups of elements that can hold it.
Graph with_key_sorts(const Graph& graph);

/// A scatter that reduces integers as a reduction in which each element looks for its own updates, if those are few to
/// look through. It then needs no atomics, and no launch that writes its base.
std::optional<NodeId> scatter_as_reduction(Graph& graph, const Node& scatter);

/// `graph` with two GEMMs for each whose result is used only as two halves that meet in elementwise work.
Graph with_gates_split(const Graph& graph);

/// A small integer scan or reduction that depends on no input, as an index expression, if it is linear in its
/// coordinates. Masks that models build from positions then stay conditions on positions, which hide whole tiles.
std::optional<Index> as_linear(const Graph& graph, const Node& reduction);

/// A sum of `exp(x - max(x))` over long rows is a field of the online softmax, which does not wait for the maximum.
std::optional<NodeId> softmax_sum(Graph& graph, const Node& sum);

/// A sum of `where(place == iota, value, 0)`, as a loss's gradient has, is that value.
std::optional<NodeId> one_hot_sum(Graph& graph, const Node& sum);

/// `graph` with every scatter that adds floats done in fixed point. Integers add up alike in any order, so the atomics
/// give the same bits every time. A scatter that multiplies floats has no such form, and is an InputError.
Graph with_fixed_point_scatters(const Graph& graph);

/// Whether each node is a stage: computed once and named, where any other is computed wherever it is read. A stage
/// reaches memory only if some reader can't share its kernel. `graph` has only live nodes and inputs.
std::vector<bool> choose_stages(const Graph& graph);

/// Makes a stage of each gather or costly function of floats that is gathered from many times over. Particles that were
/// sorted by cell then lie beside their neighbours, and cost one lookup each. `offsets` are those of EntryTensors.
void stage_regathered(const Graph& graph, const std::vector<NodeId>& offsets, std::vector<bool>& stages);

/// Whether a reduction is so short that it is written out as elementwise work.
bool is_unrolled(const Graph& graph, const Node& node);

/// With fewer, a convolution gains nothing from having them last.
constexpr int64_t kFewestChannels = 16;

/// Whether a node sums products over a window and at least that many channels.
bool is_convolution(const Graph& graph, const Node& node);

/// For each convolution whose result another one reads, the axis that the second sums over; -1 for every other node. A
/// result that is dense along it reaches the tensor cores with no copy.
std::vector<int> channel_axes(const Graph& graph);

/// For a concatenation whose first reader permutes and reshapes it, the strides at which that is free.
std::optional<Shape> strides_for_reshape(const Graph& graph, NodeId id);

/// For a node that only rearranges another's elements, and lies in memory as `spec` says, the other's strides there.
std::optional<Shape> source_strides(const Graph& graph, NodeId id, const SizedTensor& spec);

}  // namespace warpsmith
