#include "ir/value.h"

#include <algorithm>
#include <numeric>

#include "ir/preimage.h"

namespace warpsmith::autodiff {
namespace {

NodeId node_beside(const Operand& own, const Operand& other) {
  return own.value ? own.value.id() : other.value.constant(own.number.value_or(0)).id();
}

}  // namespace

Value Value::to(DType type) const { return *this ? Value(*graph_, graph_->convert(Op::Cast, id_, type)) : Value(); }

Value Value::filling(const Shape& whole) const { return !*this || shape() == whole ? *this : view(whole, {}); }

Value Value::view(const Shape& domain, const std::vector<Index>& index, const Index& valid) const {
  if (!*this || valid.is(0)) return {};
  return {*graph_, graph_->view(id_, domain, index, valid, constant(0).id())};
}

Value Value::spread(const Shape& whole, const std::vector<int>& axes) const {
  std::vector<Index> kept = coordinates(whole);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) kept.erase(kept.begin() + *axis);
  return view(whole, kept);
}

Value Value::sum_from(size_t first, bool tf32) const {
  if (!*this || shape().size() == first) return *this;
  std::vector<int> axes(shape().size() - first);
  std::iota(axes.begin(), axes.end(), static_cast<int>(first));
  return {*graph_, graph_->reduce(Reducer::Sum, id_, axes, 0, tf32)};
}

Value Value::at_rows(const Node& ragged) const {
  // A repeat must end at the last entry, so one more row takes those that are in none.
  const Index entries = ragged.bounds[0] - 1;
  const Value offsets(*graph_, ragged.operands[1]);
  Shape rows = shape();
  rows[0] = rows[0] + 1;
  const Shape ends = {rows[0] + 1};
  const NodeId last = graph_->iota(offsets.dtype(), {}, entries);
  const NodeId longer = graph_->view(offsets.id(), ends, coordinates(ends), less(coordinates(ends)[0], rows[0]), last);
  const Value padded = view(rows, coordinates(rows), less(coordinates(rows)[0], rows[0] - 1));
  return {*graph_, graph_->repeat(padded.id(), longer, entries)};
}

Value Value::at_destinations(const Node& scatter) const {
  const Shape updates = (*graph_)[scatter.operands[1]].shape;
  if (scatter.bounds.empty()) return view(updates, scatter.index, scatter.valid);
  const Value each(*graph_, warpsmith::at_destinations(*graph_, scatter, id_));
  if (scatter.valid.is(1)) return each;
  // The condition may use the lookups, which only a gather can.
  const NodeId truths = graph_->iota(DType::Bool, {2}, coordinates({2})[0]);
  const std::vector<NodeId> lookups(scatter.operands.begin() + 2, scatter.operands.end());
  return where({*graph_, graph_->gather(truths, lookups, scatter.bounds, {scatter.valid})}, each, 0);
}

Value like(Graph& graph, Node node, const std::vector<Value>& first) {
  const auto some = std::ranges::find_if(first, [](const Value& each) { return static_cast<bool>(each); });
  if (some == first.end()) return {};
  for (size_t n = 0; n < first.size(); ++n) {
    const Shape shape = graph[node.operands[n]].shape;
    node.operands[n] = (first[n] ? first[n] : some->constant(0)).filling(shape).id();
  }
  return {graph, graph.add(node)};
}

Value map(Op op, const Value& a) { return {a.graph(), a.graph().elementwise(op, {a.id()})}; }

Value map(Op op, const Operand& a, const Operand& b) {
  Graph& graph = (a.value ? a : b).value.graph();
  return {graph, graph.elementwise(op, {node_beside(a, b), node_beside(b, a)})};
}

Value where(const Value& condition, const Operand& a, const Operand& b) {
  if (!a.value && !b.value) return {};
  Graph& graph = condition.graph();
  return {graph, graph.elementwise(Op::Where, {condition.id(), node_beside(a, b), node_beside(b, a)})};
}

Value operator-(const Value& a) { return a ? map(Op::Neg, a) : a; }

Value operator+(const Operand& a, const Operand& b) {
  return a.is_zero() ? b.value : b.is_zero() ? a.value : map(Op::Add, a, b);
}

Value operator-(const Operand& a, const Operand& b) {
  return a.is_zero() ? -b.value : b.is_zero() ? a.value : map(Op::Sub, a, b);
}

Value operator*(const Operand& a, const Operand& b) {
  return a.is_zero() || b.is_zero() ? Value() : map(Op::Mul, a, b);
}

Value operator/(const Operand& a, const Operand& b) { return a.is_zero() ? Value() : map(Op::Div, a, b); }

}  // namespace warpsmith::autodiff
