#include "compiler/fuse/pieces.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "ir/ragged.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

/// A box of an output's elements, which are those of `node` at `point`.
struct Piece {
  Shape shape;
  Index offset;  // in the output's memory
  NodeId node = -1;
  std::vector<Index> point;
};

struct Split {
  Shape strides;
  std::optional<Op> conversion;  // of the joined pieces
  std::vector<Piece> pieces;
};

bool is_joint(const Node& node) { return node.primitive == Primitive::View && !node.valid.is(1); }

/// An axis of fixed length, and a place along it where a part of `condition` changes.
std::optional<std::pair<size_t, int64_t>> find_cut(const Index& condition, const Shape& shape) {
  std::optional<std::pair<size_t, int64_t>> cut;
  condition.for_each_atom([&](const Atom& atom) {
    if (cut || atom.kind != Atom::Kind::Negative || atom.operands[0].terms().size() != 1) return;
    for (size_t d = 0; d < shape.size(); ++d) {
      const int64_t slope = atom.operands[0].factor_of("i" + std::to_string(d));
      const int64_t start = atom.operands[0].constant();
      if (slope == 0 || !shape[d].is_constant()) continue;
      const int64_t place = slope > 0 ? -floor_div(start, slope) : floor_div(start, -slope) + 1;
      if (place > 0 && place < shape[d].constant()) cut.emplace(d, place);
    }
  });
  return cut;
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph) : graph_(graph) {}

  /// Nothing if the output would take more launches in pieces than its one copy does.
  std::optional<Split> split(const Port& port) {
    SizedTensor layout = graph_.layout(port);
    NodeId root = port.node;
    while (const std::optional<Shape> strides = source_strides(graph_, root, layout)) {
      root = graph_[root].operands[0];
      layout = {layout, graph_[root].shape, *strides};
    }
    const Node& node = graph_[root];
    const bool is_cast = node.primitive == Primitive::Elementwise && converts(node.op);
    if (port.updates >= 0 || is_empty(node.shape) || !is_joint(is_cast ? graph_[node.operands[0]] : node))
      return std::nullopt;
    if (stages_.empty()) stages_ = choose_stages(graph_);
    mark_needed_beside(port);

    Split found{layout.sized_strides(), is_cast ? std::optional(node.op) : std::nullopt};
    std::set<NodeId> makers;
    int copies = 0;
    const NodeId joined = is_cast ? node.operands[0] : root;
    for (std::vector<Piece> pending = {{node.shape, 0, joined, coordinates(node.shape)}}; !pending.empty();) {
      Piece piece = std::move(pending.back());
      pending.pop_back();
      if (const auto cut = follow(piece)) {
        const auto [axis, place] = *cut;
        pending.push_back(part_of(piece, axis, place, piece.shape[axis] - place, found.strides));
        pending.push_back(part_of(piece, axis, 0, place, found.strides));
        continue;
      }
      if (!claim_maker(piece, makers) && ++copies > 1) return std::nullopt;
      found.pieces.push_back(std::move(piece));
    }
    return found.pieces.size() > 1 ? std::optional(found) : std::nullopt;
  }

 private:
  void mark_needed_beside(const Port& port) {
    needed_.assign(graph_.node_count(), false);
    for (const Port& other : graph_.outputs()) needed_[other.node] = needed_[other.node] || &other != &port;
    for (NodeId id = graph_.node_count(); id-- > 0;) {
      for (const NodeId operand : graph_[id].operands) needed_[operand] = needed_[operand] || needed_[id];
    }
  }

  /// Goes through the views that take all of a piece from one operand, and gives where to cut it for the next.
  std::optional<std::pair<size_t, int64_t>> follow(Piece& piece) const {
    for (;;) {
      const Node& node = graph_[piece.node];
      if (node.primitive != Primitive::View || (is_joint(node) && needed_[piece.node])) return std::nullopt;
      const Bindings values = at_coordinates(piece.point);
      const Index valid = node.valid.substitute(values);
      if (!valid.is_constant()) return find_cut(valid, piece.shape);
      piece.node = node.operands[valid.is(1) ? 0 : 1];
      if (valid.is(1)) piece.point = substituted(node.index, values);
      piece.point.resize(graph_[piece.node].shape.size());
    }
  }

  static Piece part_of(Piece piece, size_t axis, int64_t start, const Index& length, const Shape& strides) {
    piece.shape[axis] = length;
    piece.offset = piece.offset + strides[axis] * start;
    std::vector<Index> at = coordinates(piece.shape);
    at[axis] = at[axis] + start;
    piece.point = substituted(piece.point, at_coordinates(at));
    return piece;
  }

  /// Whether a stage that no other piece has claimed has a place for each of this one's elements.
  bool claim_maker(const Piece& piece, std::set<NodeId>& makers) const {
    const auto is_as_large = [&](NodeId id) { return element_count(graph_[id].shape) == element_count(piece.shape); };
    std::set<NodeId> seen;
    for (std::vector<NodeId> pending = {piece.node}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      const Node& node = graph_[id];
      if (!seen.insert(id).second || node.primitive == Primitive::Scatter) continue;
      if (stages_[id]) {
        const bool fits = is_as_large(id) || (node.primitive == Primitive::Reduce && is_as_large(node.operands[0]));
        if (fits && makers.insert(id).second) return true;
      } else if (node.primitive != Primitive::Gather) {
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      }
    }
    return false;
  }

  const Graph& graph_;
  std::vector<bool> stages_;
  std::vector<bool> needed_;  // by the other outputs
};

/// Adds all of `graph` but its outputs, and gives the copy of each node.
std::vector<NodeId> copy_nodes(const Graph& graph, Graph& copy) {
  for (const auto& [name, size] : graph.sizes()) copy.size(name, size.range());
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    const Port* input = node.primitive == Primitive::Input ? &graph.inputs()[node.input] : nullptr;
    copies.push_back(input != nullptr
                         ? copy.input(input->name, node.dtype, node.shape, input->strides, input->alignment)
                         : copy.add(node));
  }
  return copies;
}

bool has_ragged_rows(const Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph[id].primitive >= Primitive::Ragged && !sums_outer_products(graph, graph[id])) return true;
  }
  return false;
}

}  // namespace

SplitOutputs::SplitOutputs(Graph whole) : graph_(std::move(whole)), places_(graph_.outputs().size()) {
  if (has_ragged_rows(graph_)) return;
  Splitter splitter(graph_);
  std::vector<std::optional<Split>> splits;
  for (const Port& port : graph_.outputs()) splits.push_back(splitter.split(port));
  if (std::ranges::none_of(splits, &std::optional<Split>::has_value)) return;

  Graph copy;
  const std::vector<NodeId> copies = copy_nodes(graph_, copy);
  places_.clear();
  for (int n = 0; n < std::ssize(splits); ++n) {
    const Port& port = graph_.outputs()[n];
    const DType dtype = wholes_.emplace_back(graph_.layout(port)).dtype;
    if (!splits[n]) {
      port.updates >= 0 ? copy.update(copy.inputs()[port.updates].node, copies[port.node])
                        : copy.output(port.name, copies[port.node], port.strides, port.alignment);
      places_.push_back({n});
      continue;
    }
    for (const Piece& piece : splits[n]->pieces) {
      NodeId node = copy.view(copies[piece.node], piece.shape, piece.point);
      if (splits[n]->conversion) node = copy.convert(*splits[n]->conversion, node, dtype);
      const auto alignment = static_cast<int>(std::gcd(port.alignment, common_factor(piece.offset) * size_of(dtype)));
      copy.output(fmt::format("{} (piece {})", port.name, places_.size()), node, splits[n]->strides, alignment);
      places_.push_back({n, piece.offset});
    }
  }
  graph_ = with_sizes(copy, {});  // which drops the joints
}

std::vector<bool> SplitOutputs::are_pieces() const {
  return transformed(places_, [](const Place& place) { return place.offset.has_value(); });
}

void SplitOutputs::join(Fusion& fusion) const {
  if (wholes_.empty()) return;
  const int extra = fusion.outputs - static_cast<int>(wholes_.size());
  for (Fusion::Part& part : fusion.parts) {
    for (int n = 0; n < std::ssize(part.tensors); ++n) {
      const int output = part.tensors[n] - fusion.inputs;
      if (output < 0) continue;
      part.tensors[n] = output < fusion.outputs ? fusion.inputs + places_[output].output : part.tensors[n] - extra;
      if (output >= fusion.outputs || !places_[output].offset) continue;
      part.region.tensors[n] = wholes_[places_[output].output];
      for (Region::Store& store : part.region.stores) {
        if (store.tensor == n) store.offset = store.offset + *places_[output].offset;
      }
    }
  }
  const auto outputs = fusion.tensors.begin() + fusion.inputs;
  std::ranges::copy(wholes_, fusion.tensors.erase(outputs, outputs + extra));
  fusion.outputs -= extra;
}

}  // namespace warpsmith
