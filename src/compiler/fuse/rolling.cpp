// A traced Python loop leaves one run of nodes after another, each like the last.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/loops.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

constexpr int kMostPeriodsTried = 16;
constexpr double kMostRolledBytes = 1 << 30;

Graph without_dead_nodes(const Graph& graph) {
  return rewrite(graph, [](Graph& copy, const Node& node) { return copy.add(node); });
}

bool does_the_same(const Node& a, const Node& b) {
  const auto key = [](const Node& n) {
    return std::tie(n.primitive, n.dtype, n.shape, n.op, n.valid, n.bounds, n.reducer, n.field, n.axes, n.descending,
                    n.ordered_bits, n.tf32);
  };
  return a.operands.size() == b.operands.size() && !a.operands.empty() && !a.loop && key(a) == key(b);
}

/// `count` runs of `period` nodes, from `first` on.
struct Repetition {
  NodeId first = 0;
  int period = 1;
  int count = 0;

  NodeId end() const { return first + period * count; }
};

class RepetitionFinder {
 public:
  explicit RepetitionFinder(const Graph& graph) : graph_(graph) {}

  /// Only one with a reduction, each of whose steps needs a launch anyway.
  std::optional<Repetition> find(int fewest) const {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (graph_[id].primitive != Primitive::Reduce || is_unrolled(graph_, graph_[id])) continue;
      const int longest = (graph_.node_count() - id) / fewest;
      for (int period = 1, tried = 0; period <= longest && tried < kMostPeriodsTried; ++period) {
        if (!does_the_same(graph_[id], graph_[id + period])) continue;
        ++tried;
        NodeId end = id;
        while (end + period < graph_.node_count() && repeats(end, id, period)) ++end;
        if (end - id < fewest * period) continue;
        const NodeId first = narrowest_start(id + period, period);
        return Repetition{first, period, (end + period - first) / period};
      }
    }
    return std::nullopt;
  }

  /// How far the second view lies from the first, if they are slices of one tensor.
  std::optional<std::vector<Index>> shift(NodeId first, NodeId second) const {
    const Node& a = graph_[first];
    const Node& b = graph_[second];
    if (first == second || !is_plain_view(a) || !does_the_same(a, b) || a.operands != b.operands) return std::nullopt;
    std::vector<Index> moves;
    for (size_t d = 0; d < a.index.size(); ++d) moves.push_back(b.index[d] - a.index[d]);
    return std::ranges::all_of(moves, &Index::is_constant) ? std::optional(moves) : std::nullopt;
  }

 private:
  /// Whether the node a period after `id` follows from it as the one after its like in the first run does.
  bool repeats(NodeId id, NodeId first, int period) const {
    const NodeId like = first + (id - first) % period;
    const Node& a = graph_[id];
    const Node& b = graph_[id + period];
    const auto slices = shift(like, like + period);
    if (slices) return shift(id, id + period) == slices;
    if (!does_the_same(a, b) || a.index != b.index) return false;
    for (size_t n = 0; n < a.operands.size(); ++n) {
      const NodeId old = graph_[like].operands[n];
      const NodeId next = graph_[like + period].operands[n];
      const auto moves = shift(old, next);
      const bool follows =
          old == next ? b.operands[n] == old
          : moves     ? shift(a.operands[n], b.operands[n]) == moves
                      : next == old + period && old + period >= first && b.operands[n] == a.operands[n] + period;
      if (!follows) return false;
    }
    return true;
  }

  /// The place within a period at which the fewest elements pass from one run to the next.
  NodeId narrowest_start(NodeId first, int period) const {
    std::map<NodeId, NodeId> last_uses;
    for (NodeId id = first; id < first + 2 * period; ++id) {
      for (size_t n = 0; n < graph_[id].operands.size(); ++n) {
        const NodeId operand = graph_[id].operands[n];
        const NodeId next = graph_[id + period].operands[n];
        if (next != operand && !shift(operand, next)) last_uses[operand] = id;
      }
    }
    std::vector<int64_t> passing(period);
    for (const auto& [id, last] : last_uses) {
      // Of two places that pass as much, the one after a reduction's epilogue leaves the two in one kernel.
      const bool is_awkward = graph_[id].primitive != Primitive::Elementwise;
      for (NodeId start = std::max(id + 1, first); start <= last && start < first + period; ++start)
        passing[start - first] += product(graph_.extents(id)) + (is_awkward ? 1 : 0);
    }
    return first + static_cast<int>(std::min_element(passing.rbegin(), passing.rend()).base() - passing.begin()) - 1;
  }

  const Graph& graph_;
};

/// A concatenation of neighbouring slices of what a loop stacks, as one view of that.
std::optional<NodeId> as_one_slice(Graph& graph, const Node& view) {
  if (view.primitive != Primitive::View || view.operands.size() != 2) return std::nullopt;
  const Node& other = graph[view.operands[1]];
  if (other.primitive != Primitive::View || other.valid != negate(view.valid)) return std::nullopt;
  const auto under_views = [&](const Node& node) {
    std::pair place(node.operands[0], node.index);
    for (; is_plain_view(graph[place.first]); place.first = graph[place.first].operands[0])
      place.second = substituted(graph[place.first].index, at_coordinates(place.second));
    return place;
  };
  auto [stack, index] = under_views(view);
  const auto [high_stack, high] = under_views(other);
  if (stack != high_stack || !graph[stack].loop || index.empty()) return std::nullopt;
  const std::vector<Index> at = coordinates(view.shape);
  for (size_t d = 0; d < at.size(); ++d) {
    const Shape& low = graph[view.operands[0]].shape;
    if (low.size() != at.size() || low[d] == view.shape[d] || view.valid != less(at[d], low[d])) continue;
    const std::string name = fmt::format("i{}", d);
    if (low[d].is(1)) index[0] = index[0] + at[d] * (high[0].substitute({{name, 1}}) - index[0]);
    const Bindings upper = {{name, low[d] + Index::axis("j", view.shape[d] - low[d])}};
    if (substituted(index, upper) == substituted(high, upper)) return graph.view(stack, view.shape, index);
    break;
  }
  return std::nullopt;
}

class Roller {
 public:
  Roller(const Graph& graph, const Repetition& runs) : graph_(graph), finder_(graph), runs_(runs) {}

  std::optional<Graph> run() {
    for (NodeId id = runs_.first; id < runs_.first + runs_.period; ++id) {
      if (!note_operands(id)) return std::nullopt;
    }
    for (NodeId id = runs_.end(); id < graph_.node_count(); ++id)
      std::ranges::for_each(graph_[id].operands, [&](NodeId operand) { note_result(operand); });
    for (const Port& port : graph_.outputs()) note_result(port.node);
    double bytes = 0;
    for (const NodeId id : stacked_)
      bytes += static_cast<double>(product(graph_.extents(id))) * runs_.count * size_of(graph_[id].dtype);
    // What a backward pass saves of each step would be copied out of the stacks again.
    if (bytes > kMostRolledBytes || std::ssize(graph_.outputs()) >= runs_.count || carried_.empty())
      return std::nullopt;
    return rewrite(graph_, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>& copies) {
      if (id == runs_.first) results_ = add_loop(copy, rolled(), operands(copy, copies));
      if (is_inside(id)) return result_for(copy, id);
      return id >= runs_.end() ? as_one_slice(copy, node).value_or(copy.add(node)) : copy.add(node);
    });
  }

 private:
  NodeId in_first_run(NodeId id) const { return runs_.first + (id - runs_.first) % runs_.period; }
  bool is_slice(NodeId id) const { return finder_.shift(id, id + runs_.period).has_value(); }
  bool is_inside(NodeId id) const { return id >= runs_.first && id < runs_.end() && !is_slice(in_first_run(id)); }

  bool note_operands(NodeId id) {
    for (size_t n = 0; !is_slice(id) && n < graph_[id].operands.size(); ++n) {
      const NodeId operand = graph_[id].operands[n];
      const NodeId next = graph_[id + runs_.period].operands[n];
      const auto moves = finder_.shift(operand, next);
      const NodeId outside = moves ? graph_[operand].operands[0] : operand;
      if ((moves || next == operand) && outside >= runs_.first) return false;
      if (moves && sliced_.try_emplace(operand, *moves).first->second != *moves) return false;
      if (next == operand) (graph_[operand].primitive == Primitive::Constant ? constants_ : captured_).insert(operand);
      if (moves || next == operand || is_inside(operand)) continue;
      if (operand >= runs_.first || !is_inside(next) || next >= runs_.first + runs_.period) return false;
      carried_.insert(operand);
    }
    return true;
  }

  void note_result(NodeId id) {
    if (is_inside(id) && !is_last_state(id)) stacked_.insert(in_first_run(id));
  }

  bool is_last_state(NodeId id) const { return carried_.contains(id - runs_.count * runs_.period); }

  std::shared_ptr<const Loop> rolled() const {
    Loop loop{{}, static_cast<int>(carried_.size()), static_cast<int>(sliced_.size()), runs_.count};
    Graph& body = loop.body;
    const auto input_like = [&](NodeId id) {
      return body.input(fmt::format("in{}", body.inputs().size()), graph_[id].dtype, graph_[id].shape);
    };
    std::map<NodeId, NodeId> moving;
    std::map<NodeId, NodeId> fixed;  // the first state may be captured too
    for (const NodeId id : carried_) moving[id] = input_like(id);
    std::map<NodeId, NodeId> slices;
    for (const auto& [id, moves] : sliced_) slices[id] = input_like(id);
    for (const NodeId id : captured_) fixed[id] = input_like(id);
    for (const NodeId id : constants_) fixed[id] = body.add(graph_[id]);
    for (NodeId id = runs_.first; id < runs_.first + runs_.period; ++id) {
      if (is_slice(id)) continue;
      Node node = graph_[id];
      for (size_t n = 0; n < node.operands.size(); ++n) {
        const NodeId operand = node.operands[n];
        const NodeId next = graph_[id + runs_.period].operands[n];
        node.operands[n] = (next == operand ? fixed : finder_.shift(operand, next) ? slices : moving).at(operand);
      }
      moving[id] = body.add(node);
    }
    const auto output = [&](NodeId id) { body.output(fmt::format("out{}", body.outputs().size()), moving.at(id)); };
    for (const NodeId id : carried_) output(id + runs_.period);
    std::ranges::for_each(stacked_, output);
    return checked_loop(std::move(loop));
  }

  std::vector<NodeId> operands(Graph& copy, const std::vector<NodeId>& copies) const {
    std::vector<NodeId> all;
    for (const NodeId id : carried_) all.push_back(copies[id]);
    for (const auto& [id, moves] : sliced_) {
      Shape shape = graph_[id].shape;
      shape.insert(shape.begin(), runs_.count);
      const std::vector<Index> at = coordinates(shape);
      std::vector<Index> index = substituted(graph_[id].index, at_coordinates({at.begin() + 1, at.end()}));
      for (size_t d = 0; d < index.size(); ++d) index[d] = index[d] + at[0] * moves[d];
      all.push_back(copy.view(copies[graph_[id].operands[0]], shape, index));
    }
    for (const NodeId id : captured_) all.push_back(copies[id]);
    return all;
  }

  /// A node that nothing outside reads gets a zero, which is then dead.
  NodeId result_for(Graph& copy, NodeId id) const {
    const Node& node = graph_[id];
    if (is_last_state(id))
      return results_[std::distance(carried_.begin(), carried_.find(id - runs_.count * runs_.period))];
    const auto stack = stacked_.find(in_first_run(id));
    if (stack == stacked_.end()) return copy.constant(node.dtype, 0);
    std::vector<Index> index = coordinates(node.shape);
    index.insert(index.begin(), (id - runs_.first) / runs_.period);
    return copy.view(results_[carried_.size() + std::distance(stacked_.begin(), stack)], node.shape, index);
  }

  const Graph& graph_;
  const RepetitionFinder finder_;
  const Repetition runs_;
  // These are nodes that the first run reads, and for `stacked_` makes.
  std::set<NodeId> carried_;
  std::map<NodeId, std::vector<Index>> sliced_;
  std::set<NodeId> captured_;
  std::set<NodeId> constants_;
  std::set<NodeId> stacked_;
  std::vector<NodeId> results_;
};

}  // namespace

std::optional<Graph> with_repeats_rolled(const Graph& graph, int fewest) {
  if (!graph.sizes().empty() || graph.node_count() < fewest) return std::nullopt;
  // Dead nodes would hide the period, and so would assignments.
  Graph live = without_dead_nodes(graph);
  if (const auto stacked = with_assignments_stacked(live, fewest)) live = without_dead_nodes(*stacked);
  const std::optional<Repetition> runs = RepetitionFinder(live).find(fewest);
  const std::optional<Graph> rolled = runs ? Roller(live, *runs).run() : std::nullopt;
  return rolled ? with_repeats_rolled(*rolled, fewest).value_or(*rolled) : rolled;
}

}  // namespace warpsmith
