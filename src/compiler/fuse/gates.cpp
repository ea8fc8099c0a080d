// A gated layer often has one matrix for both of its halves. As two GEMMs, the halves share a kernel with the gate.
#include <algorithm>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

Shape halved(Shape shape, int axis) {
  shape[axis] = shape[axis] / 2;
  return shape;
}

std::vector<Index> half_index(const Shape& whole, int axis, int side) {
  std::vector<Index> index = coordinates(halved(whole, axis));
  index[axis] = index[axis] + whole[axis] / 2 * side;
  return index;
}

class GateFinder {
 public:
  explicit GateFinder(const Graph& graph) : graph_(graph), users_(graph.node_count()) {
    const std::vector<bool> live = live_nodes(graph);
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      if (!live[id]) continue;
      for (const NodeId operand : graph[id].operands) users_[operand].insert(id);
    }
    for (const Port& port : graph.outputs()) users_[port.node].insert(-1);
  }

  /// If a GEMM's result is used only as two halves that meet, the nodes from it up to the one that they are views of.
  /// That one may be an output too, as for a backward pass, if the halves lie one after the other.
  std::vector<NodeId> path_from(NodeId sum) const {
    const Node& node = graph_[sum];
    if (node.primitive != Primitive::Reduce || node.reducer != Reducer::Sum || is_unrolled(graph_, node) ||
        graph_[node.operands[0]].primitive != Primitive::Elementwise || graph_[node.operands[0]].op != Op::Mul)
      return {};
    std::vector<NodeId> path = {sum};
    const auto keeps_elements = [&](NodeId id) {
      return id >= 0 && (graph_[id].primitive == Primitive::Elementwise || is_plain_view(graph_[id])) &&
             element_count(graph_[id].shape) == element_count(node.shape);
    };
    while (users_[path.back()].size() == 1 && keeps_elements(*users_[path.back()].begin()))
      path.push_back(*users_[path.back()].begin());
    const std::set<NodeId> halves = halves_of(path.back());
    const auto is_half_of_it = [&](NodeId id) {
      return is_plain_view(graph_[id]) && element_count(graph_[id].shape) * 2 == element_count(node.shape);
    };
    if (halves.size() != 2 || !std::ranges::all_of(halves, is_half_of_it)) return {};
    if (is_output(path.back()) && !cut_of(path.back())) return {};
    const std::set<NodeId> after_first = work_on(*halves.begin());
    const auto has_both = [&](NodeId id) { return after_first.contains(id); };
    return std::ranges::any_of(work_on(*halves.rbegin()), has_both) ? path : std::vector<NodeId>();
  }

  std::set<NodeId> halves_of(NodeId id) const { return {users_[id].upper_bound(-1), users_[id].end()}; }
  bool is_output(NodeId id) const { return users_[id].contains(-1); }

  /// The axis of fixed length along which the halves are the first and the second.
  std::optional<int> cut_of(NodeId id) const {
    const std::set<NodeId> halves = halves_of(id);
    const Shape& whole = graph_[id].shape;
    for (int axis = 0; axis < std::ssize(whole); ++axis) {
      const auto is_side = [&](int side) {
        return std::ranges::any_of(halves, [&](NodeId half) {
          return graph_[half].shape == halved(whole, axis) && graph_[half].index == half_index(whole, axis, side);
        });
      };
      if (whole[axis].is_constant() && is_side(0) && is_side(1)) return axis;
    }
    return std::nullopt;
  }

 private:
  std::set<NodeId> work_on(NodeId id) const {
    std::set<NodeId> found = {id};
    for (const NodeId each : found) {  // users come later in the set
      for (const NodeId user : users_[each]) {
        if (user >= 0 && graph_[user].primitive == Primitive::Elementwise) found.insert(user);
      }
    }
    return found;
  }

  const Graph& graph_;
  std::vector<std::set<NodeId>> users_;  // with -1 for the caller
};

/// The view `index` of node `id`, taken ahead of the work that the nodes of `path` do.
NodeId viewed_early(Graph& graph, NodeId id, const Shape& shape, std::vector<Index> index,
                    const std::set<NodeId>& path) {
  Node node = graph[id];
  if (!path.contains(id)) return node.shape.empty() ? id : graph.view(id, shape, index);
  if (node.primitive == Primitive::View) {
    for (Index& each : node.index) each = each.substitute(at_coordinates(index));
    return viewed_early(graph, node.operands[0], shape, node.index, path);
  }
  Shape operand_shape = shape;
  if (node.primitive == Primitive::Reduce) {
    const size_t kept = shape.size();
    for (const int axis : node.axes) operand_shape.push_back(graph[node.operands[0]].shape[axis]);
    const std::vector<Index> point = coordinates(operand_shape);
    for (size_t n = 0; n < node.axes.size(); ++n) {
      index.insert(index.begin() + node.axes[n], point[kept + n]);
      node.axes[n] = static_cast<int>(kept + n);
    }
  }
  for (NodeId& operand : node.operands) operand = viewed_early(graph, operand, operand_shape, index, path);
  return graph.add(node);
}

/// Node `id` as the concatenation of its halves along `axis`, each of which its own GEMM then stores.
NodeId rejoined(Graph& graph, NodeId id, int axis, const std::set<NodeId>& path) {
  const Shape whole = graph[id].shape;
  const auto half = [&](int side) {
    return viewed_early(graph, id, halved(whole, axis), half_index(whole, axis, side), path);
  };
  const std::vector<Index> at = coordinates(whole);
  std::vector<Index> in_second = at;
  in_second[axis] = at[axis] - whole[axis] / 2;
  const Index is_first = less(at[axis], whole[axis] / 2);
  const NodeId first = half(0);
  const NodeId second = graph.view(half(1), whole, in_second, negate(is_first), graph.constant(graph[id].dtype, 0));
  return graph.view(first, whole, at, is_first, second);
}

}  // namespace

Graph with_gates_split(const Graph& graph) {
  const GateFinder finder(graph);
  std::map<NodeId, std::vector<NodeId>> paths;  // by the half, and by the whole if that is an output
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    std::vector<NodeId> path = finder.path_from(id);
    if (path.empty()) continue;
    const NodeId whole = path.back();
    path.push_back(graph[id].operands[0]);
    for (const NodeId half : finder.halves_of(whole)) paths[half] = path;
    if (finder.is_output(whole)) paths[whole] = path;
  }
  if (paths.empty()) return graph;
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> copies(graph.node_count());
  NodeId id = -1;
  return rewrite(graph, [&](Graph& copy, const Node& node) {
    for (++id; !live[id] || graph[id].primitive == Primitive::Input;) ++id;
    if (!paths.contains(id)) return copies[id] = copy.add(node);
    const bool is_whole = std::ranges::count(paths.at(id), id) > 0;
    if (is_whole) copies[id] = copy.add(node);
    std::set<NodeId> path;
    for (const NodeId each : paths.at(id)) path.insert(copies[each]);
    if (is_whole) return rejoined(copy, copies[id], finder.cut_of(id).value(), path);
    return copies[id] = viewed_early(copy, copies[graph[id].operands[0]], node.shape, node.index, path);
  });
}

}  // namespace warpsmith
