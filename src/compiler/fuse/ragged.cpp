#include "compiler/fuse/ragged.h"

namespace warpsmith {
namespace {

std::optional<RaggedSpan> span_in(const Region& region, const Index& guard) {
  const std::vector<TermId> lookups = lookups_in(guard);
  for (const TermId start : lookups) {
    for (const TermId end : lookups) {
      const RaggedSpan span{start, end};
      if (start != end && both(guard, span.holds(region)) == guard) return span;
    }
  }
  return std::nullopt;
}

/// Whether each entry of `node` reads only the same entry of its operand `n`.
bool keeps_entries(const Graph& graph, const Node& node, size_t n) {
  switch (node.primitive) {
    case Primitive::Elementwise:
      return true;
    case Primitive::View:
    case Primitive::Gather:
      return n > 0 ||
             (!node.shape.empty() && !node.index.empty() && node.shape[0] == graph[node.operands[0]].shape[0] &&
              node.index[0] == coordinates(node.shape)[0]);
    case Primitive::Reduce:
      return node.axes.empty() || node.axes[0] != 0;
    default:
      return false;
  }
}

}  // namespace

Index RaggedSpan::holds(const Region& region) const {
  const Index column = position_in(region.columns);
  return both(less_equal(region.terms.variable(start), column), less(column, region.terms.variable(end)));
}

std::optional<RaggedSpan> ragged_span(const Region& region) {
  if (volume(region.columns) <= 1) return std::nullopt;
  std::optional<RaggedSpan> span;
  const auto agrees = [&](const Index& guard) {
    const std::optional<RaggedSpan> found = span_in(region, guard);
    if (!span) span = found;
    return found && found == span;
  };
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.reduces_columns() && (term.kind == Term::Kind::Scan || !agrees(term.guard))) return std::nullopt;
  }
  for (const Region::Store& store : region.stores) {
    if (region.per_column(store) && !agrees(store.guard)) return std::nullopt;
  }
  return span;
}

EntryTensors::EntryTensors(const Graph& graph) : offsets(graph.node_count(), -1), kept(graph.node_count()) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (node.primitive == Primitive::Repeat) offsets[id] = node.operands[1];
    for (size_t n = 0; n < node.operands.size(); ++n) {
      const NodeId operand = node.operands[n];
      if (!has(operand) || kept[operand]) continue;
      if (node.primitive == Primitive::Ragged && n == 0 && node.operands[1] == offsets[operand]) continue;
      if (keeps_entries(graph, node, n) && (!has(id) || offsets[id] == offsets[operand])) {
        offsets[id] = offsets[operand];
      } else {
        kept[operand] = true;
      }
    }
  }
}

std::vector<bool> scalars_of_entries(const Graph& graph, const EntryTensors& entries) {
  constexpr NodeId kUnread = -1;
  constexpr NodeId kOutside = -2;
  std::vector<NodeId> loops(graph.node_count(), kUnread);  // the offsets of those that read each node
  for (const Port& port : graph.outputs()) loops[port.node] = kOutside;
  std::vector<bool> inside(graph.node_count());
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    const bool is_scalar = node.shape.size() == 1;
    const bool is_map = node.primitive >= Primitive::Elementwise && node.primitive <= Primitive::Gather;
    inside[id] = is_scalar && is_map && loops[id] >= 0 && !entries.has(id);
    const NodeId own = node.primitive == Primitive::Ragged ? node.operands[1]
                       : entries.has(id)                   ? entries.offsets[id]
                       : inside[id]                        ? loops[id]
                                                           : kOutside;
    for (size_t n = 0; n < node.operands.size(); ++n) {
      const bool keeps = node.primitive == Primitive::Ragged ? n == 0 : keeps_entries(graph, node, n);
      const NodeId reader = is_scalar && keeps ? own : kOutside;
      NodeId& known = loops[node.operands[n]];
      known = known == kUnread || known == reader ? reader : kOutside;
    }
  }
  return inside;
}

}  // namespace warpsmith
