#include "ir/transposition.h"

#include <algorithm>
#include <map>

#include "ir/loop.h"
#include "ir/loop_derivatives.h"
#include "ir/preimage.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/tangents.h"

namespace warpsmith::autodiff {
namespace {

// How many times a view's work its transpose may take as a sum, before a scatter with atomics is better.
constexpr double kMostWaste = 8;
constexpr double kMostGemmWaste = 64;

/// One term of a node's cotangent. That of a GEMM's operand stays a pair of factors until it meets the operand's view,
/// whose transpose then sums it as a GEMM again.
struct Contribution {
  Value whole(DType dtype) const { return (factor ? value * factor : value).to(dtype); }

  Value value;
  Value factor;
  bool is_spread = false;  // `value` is a sum's cotangent, repeated for its terms
  bool tf32 = false;
};

bool is_zero_constant(const Value& x) { return x.is(Primitive::Constant) && x.node().value.real == 0; }

/// `x` at `index`, as one view of what it is made from. It is 0 where `valid` is, or where that would be out of range.
Value read_through(const Value& x, const Shape& space, const std::vector<Index>& index, Index valid) {
  const Node node = x.node();
  if (x.is(Op::Cast) && x.operand(0).is(Primitive::View))
    return read_through(x.operand(0), space, index, valid).to(node.dtype);
  if (x.is(Primitive::View) && (is_plain_view(node) || is_zero_constant(x.operand(1)))) {
    const Bindings at = at_coordinates(index);
    return read_through(x.operand(0), space, substituted(node.index, at), both(valid, node.valid.substitute(at)));
  }
  for (size_t d = 0; d < index.size(); ++d) valid = both(valid, within(index[d], node.shape[d]));
  return x.view(space, index, valid);
}

double usual_count(const Shape& shape) {
  double count = 1;
  for (const int64_t size : usual(shape)) count *= static_cast<double>(size);
  return count;
}

/// Adds each element of `g` into zeros, at the place from which the view or gather `node` read it.
Value scattered_back(const Node& node, const Value& g) {
  Graph& graph = g.graph();
  const std::vector<NodeId> lookups(node.operands.end() - std::ssize(node.bounds), node.operands.end());
  const Value zeros = g.constant(0).filling(Value(graph, node.operands[0]).shape());
  return {graph, graph.scatter(Reducer::Sum, zeros.id(), g.id(), lookups, node.bounds, node.index, node.valid)};
}

Value transposed_view(const Node& view, const Contribution& g) {
  const Shape source = g.value.graph()[view.operands[0]].shape;
  const auto [space, point, valid] = preimage(view.shape, view.index, view.valid, source);
  const double waste = usual_count(space) / std::max(usual_count(view.shape), usual_count(source));
  const bool is_gemm = g.factor && space.size() > source.size();
  if (waste > (is_gemm ? kMostGemmWaste : kMostWaste)) return scattered_back(view, g.whole(view.dtype));
  if (!is_gemm) return g.whole(view.dtype).view(space, point, valid).sum_from(source.size());
  // With the whole guard, a convolution's weights would vary along the image.
  const Value terms = read_through(g.value, space, point, valid) * read_through(g.factor, space, point, 1);
  return terms.sum_from(source.size(), g.tf32).to(view.dtype);
}

Value reversed(const Value& x, int axis) {
  std::vector<Index> at = coordinates(x.shape());
  at[axis] = x.shape()[axis] - 1 - at[axis];
  return x.view(x.shape(), at);
}

/// The cotangent of the updates of a scatter that overwrites. Only the last update to a place has any effect.
Value of_surviving_updates(const Node& scatter, const Value& g) {
  Graph& graph = g.graph();
  const Shape updates = graph[scatter.operands[1]].shape;
  const Value each = g.at_destinations(scatter);
  if (scatter.bounds.empty() && preimage(updates, scatter.index, scatter.valid, scatter.shape).space == scatter.shape)
    return each;
  const Value numbers(graph, graph.iota(DType::I64, updates, flatten(coordinates(updates), updates)));
  Node latest = scatter;
  latest.reducer = Reducer::Max;
  const Value winners = like(graph, latest, {Value(), numbers}).at_destinations(scatter);
  return each ? where(equals(winners, numbers), each, 0) : each;
}

/// A loop is transposed as a whole, so new inputs stand for the tangents of its results.
struct LinearLoop {
  Node node;
  std::vector<Value> of_operands;
  std::vector<Value> of_results;
  std::optional<int64_t> most_state_bytes;
};
/// By the first of those inputs.
using LinearLoops = std::map<NodeId, LinearLoop>;

Value new_tangent(Graph& graph, NodeId of) {
  return {graph, graph.input(fmt::format("<tangent {}>", graph.inputs().size()), graph[of].dtype, graph[of].shape)};
}

class Transposer {
 public:
  /// The graph's inputs from `first_tangent` on are tangents.
  Transposer(Graph& graph, size_t first_tangent, const LinearLoops& loops)
      : graph_(graph), loops_(loops), is_linear_(graph_.node_count()), contributions_(graph_.node_count()) {
    for (const Port& port : std::span(graph.inputs()).subspan(first_tangent)) is_linear_[port.node] = true;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      for (const NodeId operand : graph_[id].operands) is_linear_[id] = is_linear_[id] || is_linear_[operand];
    }
  }

  void add(NodeId id, Contribution g) {
    if (!is_linear_[id] || !g.value) return;
    if (graph_[id].shape != g.value.shape()) g = {g.whole(graph_[id].dtype).sum_from(0)};  // a 0-d operand
    contributions_[id].push_back(g);
  }

  void run() {
    for (auto id = static_cast<NodeId>(contributions_.size()); id-- > 0;) {
      const Value y(graph_, id);
      if (loops_.contains(id)) pass_through_loop(loops_.at(id));
      if (contributions_[id].empty() || y.is(Primitive::Input)) continue;
      const bool passes_factors = y.is(Primitive::View) || y.is(Op::Cast);
      std::vector<Contribution> rest;
      for (const Contribution& g : contributions_[id]) {
        (passes_factors && g.factor) || (y.is(Op::Mul) && g.is_spread) ? pass_on(y.node(), g) : rest.push_back(g);
      }
      contributions_[id] = rest;
      if (!rest.empty()) pass_on(y.node(), {cotangent(id)});
    }
  }

  Value cotangent(NodeId id) const {
    Value sum;
    for (const Contribution& g : contributions_[id]) sum = sum + g.whole(graph_[id].dtype);
    return sum;
  }

 private:
  void pass_on(const Node& node, const Contribution& given) {
    const std::vector<NodeId>& in = node.operands;
    const Value g = given.whole(node.dtype);
    const Value first(graph_, in[0]);
    switch (node.primitive) {
      case Primitive::Elementwise:
        return pass_through_elementwise(node, given);
      case Primitive::View:
        if (is_linear_[in[0]]) add(in[0], {transposed_view(node, given)});
        if (in.size() > 1) add(in[1], {g.view(node.shape, coordinates(node.shape), negate(node.valid))});
        return;
      case Primitive::Gather:
        return add(in[0], {scattered_back(node, g)});
      case Primitive::Reduce:
        return add(in[0], {.value = g.spread(first.shape(), node.axes), .is_spread = true, .tf32 = node.tf32});
      case Primitive::Scan:
        return add(in[0], {reversed(like(graph_, node, {reversed(g, node.axes[0])}), node.axes[0])});
      case Primitive::Scatter:
        add(in[0], {node.reducer ? g : like(graph_, node, {g, Value()})});
        if (is_linear_[in[1]]) add(in[1], {node.reducer ? g.at_destinations(node) : of_surviving_updates(node, g)});
        return;
      case Primitive::Ragged:
        return add(in[0], {.value = g.at_rows(node), .is_spread = true, .tf32 = node.tf32});
      case Primitive::Repeat:
        return add(in[0], {{graph_, graph_.ragged(Reducer::Sum, g.id(), in[1])}});
      default:
        bug("a tangent has a primitive that is not linear");
    }
  }

  void pass_through_loop(const LinearLoop& loop) {
    const auto given =
        transformed(loop.of_results, [&](const Value& each) { return each ? cotangent(each.id()) : each; });
    if (std::ranges::none_of(given, [](const Value& each) { return static_cast<bool>(each); })) return;
    const std::vector<Value> found = loop_cotangents(graph_, loop.node, loop.of_operands, given, loop.most_state_bytes);
    for (size_t n = 0; n < found.size(); ++n) {
      if (loop.of_operands[n]) add(loop.of_operands[n].id(), {found[n]});
    }
  }

  /// A product or a quotient has its tangent first.
  void pass_through_elementwise(const Node& node, const Contribution& given) {
    const std::vector<NodeId>& in = node.operands;
    const Value g = given.value;
    const Value last(graph_, in.back());
    switch (node.op) {
      case Op::Cast:
        return add(in[0], given);
      case Op::Neg:
        return add(in[0], {-g});
      case Op::Add:
      case Op::Sub:
        add(in[0], {g});
        return add(in[1], {node.op == Op::Add ? g : -g});
      case Op::Mul:
        if (given.is_spread && !last.shape().empty())
          return add(in[0], {.value = g, .factor = last, .tf32 = given.tf32});
        return add(in[0], {g * last});
      case Op::Div:
        return add(in[0], {g / last});
      case Op::Where:
        add(in[1], {where({graph_, in[0]}, g, 0)});
        return add(in[2], {where({graph_, in[0]}, 0, g)});
      default:
        bug("a tangent has an operator that is not linear");
    }
  }

  Graph& graph_;
  const LinearLoops& loops_;
  std::vector<bool> is_linear_;
  std::vector<std::vector<Contribution>> contributions_;
};

}  // namespace

std::vector<Value> cotangents(Graph& graph, const std::vector<NodeId>& inputs, const std::vector<NodeId>& outputs,
                              const std::vector<Value>& of_outputs, std::optional<int64_t> most_state_bytes) {
  const size_t first_tangent = graph.inputs().size();
  const std::vector<Value> seeds = transformed(inputs, [&](NodeId id) { return new_tangent(graph, id); });
  LinearLoops loops;
  const auto of_loop = [&](Graph&, const Node& node, const std::vector<Value>& of_operands) {
    const std::vector<NodeId> results = add_loop(graph, node.loop, node.operands);
    const std::vector<bool> moves = moving_results(*node.loop, of_operands);
    const NodeId first = graph.node_count();
    std::vector<Value> of_results;
    for (size_t n = 0; n < results.size(); ++n)
      of_results.push_back(moves[n] ? new_tangent(graph, results[n]) : Value());
    if (graph.node_count() > first) loops[first] = {node, of_operands, of_results, most_state_bytes};
    return of_results;
  };
  const std::vector<Value> linear = tangents(graph, inputs, seeds, outputs, of_loop);
  Transposer transposer(graph, first_tangent, loops);
  for (size_t n = 0; n < linear.size(); ++n) {
    if (linear[n]) transposer.add(linear[n].id(), {of_outputs[n]});
  }
  transposer.run();
  return transformed(seeds, [&](const Value& seed) { return transposer.cotangent(seed.id()); });
}

}  // namespace warpsmith::autodiff
