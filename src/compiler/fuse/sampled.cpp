#include "compiler/fuse/sampled.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

bool is_pointwise(const Node& node) { return node.primitive == Primitive::Elementwise || is_plain_view(node); }

/// Whether a node sums, along one axis, the products of two tensors that are each smaller than its terms.
bool is_matmul(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Reduce || node.reducer != Reducer::Sum || node.axes.size() != 1) return false;
  const Node& terms = graph[node.operands[0]];
  const auto is_reused = [&](NodeId id) {
    while (graph[id].primitive == Primitive::Elementwise && graph[id].op == Op::Cast) id = graph[id].operands[0];
    return is_plain_view(graph[id]) && product(usual(graph[graph[id].operands[0]].shape)) < product(usual(terms.shape));
  };
  return terms.primitive == Primitive::Elementwise && terms.op == Op::Mul &&
         std::ranges::all_of(terms.operands, is_reused);
}

/// The matmuls that `result` is made from, element for element, and the nodes between.
std::set<NodeId> from_matmuls(const Graph& graph, NodeId result) {
  std::set<NodeId> reached = {result};
  for (NodeId id = result; id >= 0; --id) {
    if (reached.contains(id) && is_pointwise(graph[id]))
      reached.insert(graph[id].operands.begin(), graph[id].operands.end());
  }
  const int64_t elements = product(usual(graph[result].shape));
  std::set<NodeId> found;
  for (const NodeId id : reached) {
    const Node& node = graph[id];
    const auto is_found = [&](NodeId operand) { return found.contains(operand); };
    if (is_pointwise(node) ? std::ranges::any_of(node.operands, is_found)
                           : is_matmul(graph, node) && product(usual(node.shape)) >= elements)
      found.insert(id);
  }
  return found;
}

class Sampler {
 public:
  Sampler(Graph& graph, std::set<NodeId> computed, Index bound)
      : graph_(graph), computed_(std::move(computed)), bound_(std::move(bound)) {}

  /// Among a matmul's terms, casts and views are looked through too.
  NodeId at(NodeId id, NodeId places, const std::vector<Index>& index, bool in_terms = false) {
    for (auto [each, end] = made_.equal_range({id, places}); each != end; ++each) {
      if (each->second.first == index) return each->second.second;
    }
    const NodeId made = make(id, places, index, in_terms);
    made_.emplace(std::pair(id, places), std::pair(index, made));
    return made;
  }

 private:
  NodeId make(NodeId id, NodeId places, const std::vector<Index>& index, bool in_terms) {
    Node node = graph_[id];
    const Shape shape = graph_[places].shape;
    if (node.shape.empty()) return id;
    const bool is_cast = node.primitive == Primitive::Elementwise && node.op == Op::Cast;
    if (!computed_.contains(id) && !is_plain_view(node) && !(in_terms && is_cast)) {
      const bool looks_up = std::ranges::any_of(index, [](const Index& each) { return each.uses("k0"); });
      return looks_up ? graph_.gather(id, {places}, {bound_}, index) : graph_.view(id, shape, index);
    }
    if (node.primitive == Primitive::View) {
      for (Index& each : node.index) each = each.substitute(at_coordinates(index));
      const NodeId source = at(node.operands[0], places, node.index, in_terms);
      return graph_[source].shape.empty() ? graph_.view(source, shape, {}) : source;
    }
    if (node.primitive == Primitive::Elementwise) {
      for (NodeId& operand : node.operands) operand = at(operand, places, index, in_terms);
      return graph_.add(node);
    }
    Node terms = graph_[node.operands[0]];
    Shape deep = shape;
    deep.push_back(terms.shape[node.axes[0]]);
    std::vector<Index> point = index;
    point.insert(point.begin() + node.axes[0], coordinates(deep).back());
    const NodeId spread = graph_.view(places, deep, coordinates(shape));
    // The sums stay wide in memory, as they are in the epilogue that chose them.
    for (NodeId& operand : terms.operands)
      operand = graph_.convert(Op::Cast, at(operand, spread, point, true), compute_type(node.dtype));
    const NodeId sums = graph_.reduce(Reducer::Sum, graph_.add(terms), {static_cast<int>(shape.size())}, 0, node.tf32);
    return graph_.convert(Op::Cast, sums, node.dtype);
  }

  Graph& graph_;
  std::set<NodeId> computed_;
  Index bound_;
  std::multimap<std::pair<NodeId, NodeId>, std::pair<std::vector<Index>, NodeId>> made_;
};

}  // namespace

int64_t private_gemm_depth(const Graph& graph, NodeId result, const std::vector<NodeId>& readers) {
  const std::set<NodeId> between = from_matmuls(graph, result);
  const auto is_between = [&](NodeId id) { return between.contains(id); };
  if (between.empty() || std::ranges::any_of(graph.outputs(), is_between, &Port::node)) return 0;
  const std::vector<bool> live = live_nodes(graph);
  int64_t depth = 0;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (is_between(id)) {
      if (node.primitive == Primitive::Reduce) depth += usual(graph[node.operands[0]].shape[node.axes[0]]);
    } else if (live[id] && std::ranges::count(readers, id) == 0 && std::ranges::any_of(node.operands, is_between)) {
      return 0;
    }
  }
  return depth;
}

NodeId sampled(Graph& graph, NodeId result, NodeId places, const Index& bound, const std::vector<Index>& index) {
  return Sampler(graph, from_matmuls(graph, result), bound).at(result, places, index);
}

}  // namespace warpsmith
