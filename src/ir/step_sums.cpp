#include "ir/step_sums.h"

#include <algorithm>

#include "ir/batching.h"
#include "ir/support/ranges.h"

namespace warpsmith::autodiff {
namespace {

std::vector<Value> operands_of(const Value& x) {
  return transformed(x.node().operands, [&](NodeId id) { return Value(x.graph(), id); });
}

double elements_of(const Value& x) { return static_cast<double>(product(x.graph().extents(x.id()))); }

bool holds_zeros(const Value& x) {
  if (is_plain_view(x.node())) return holds_zeros(x.operand(0));
  return x.is(Primitive::Constant) && x.node().value.real == 0;
}

bool is_linear_view(const Value& x) {
  return x.is(Primitive::View) && (is_plain_view(x.node()) || holds_zeros(x.operand(1)));
}

bool is_float_cast(const Value& x) { return x.is(Op::Cast) && is_float(x.dtype()) && is_float(x.operand(0).dtype()); }

/// The value whose elements `x` has, as views and casts repeat them.
Value behind_broadcasts(const Value& x) {
  const bool repeats = is_linear_view(x) && elements_of(x) >= elements_of(x.operand(0));
  return repeats || is_float_cast(x) ? behind_broadcasts(x.operand(0)) : x;
}

}  // namespace

StepSums::StepSums(LoopBuilder& loop, double most_bytes, double few_bytes)
    : loop_(loop), bytes_left_(most_bytes), few_bytes_(few_bytes), varies_(loop.body().node_count()) {
  for (NodeId id = 0; id < std::ssize(varies_); ++id) {
    const Value x(loop.body(), id);
    varies_[id] = x.is(Primitive::Input) && !loop.captured_operand(x);
    for (const NodeId operand : loop.body()[id].operands) varies_[id] = varies_[id] || varies_[operand];
  }
}

StepSums::Sum StepSums::add(const Value& term) {
  if (const std::vector<Value> operands = summed_operands(term); !operands.empty()) {
    bytes_left_ -= bytes_to_stack(operands);
    std::set<NodeId> stacks;
    for (const Value& operand : operands) find_stacks(operand, stacks);
    for (const NodeId id : stacks) loop_.stack({loop_.body(), id});
    return [this, term] { return summed_after(term).to(compute_type(term.dtype())); };
  }
  if (gains(term)) {
    const std::vector<Sum> sums = transformed(linear_operands(term), [&](const Value& each) { return add(each); });
    return [this, term, sums] { return of_sums(term, sums); };
  }
  const Value zero(loop_.graph(), loop_.graph().constant(compute_type(term.dtype()), 0));
  const Value sum = loop_.carry(zero.filling(term.shape()));
  loop_.set_next(sum, sum + term.to(sum.dtype()));
  return [this, sum] { return loop_.last(sum); };
}

std::vector<Value> StepSums::linear_operands(const Value& term) const {
  if (term.is(Op::Add) || term.is(Op::Sub)) return operands_of(term);
  const bool scales = (term.is(Op::Mul) || term.is(Op::Div)) && !varies_[term.operand(1).id()];
  if (scales || term.is(Op::Neg) || is_float_cast(term) || is_linear_view(term)) return {term.operand(0)};
  return {};
}

std::vector<Value> StepSums::summed_operands(const Value& term) const {
  std::vector<Value> operands = operands_of(term);
  const bool sums = term.node().reducer == Reducer::Sum;
  const bool scatters = sums && term.is(Primitive::Scatter) && holds_zeros(operands[0]);
  if (scatters) operands.erase(operands.begin());
  if (is_outer_product(term)) operands = {term};
  if (!scatters && !is_outer_product(term) && !(sums && term.is(Primitive::Reduce))) return {};
  const bool is_gemm = is_outer_product(behind_broadcasts(operands[0]));
  return bytes_to_stack(operands) <= (is_gemm ? bytes_left_ : std::min(bytes_left_, few_bytes_)) ? operands
                                                                                                 : std::vector<Value>();
}

bool StepSums::gains(const Value& term) const {
  return !summed_operands(term).empty() ||
         std::ranges::any_of(linear_operands(term), [&](const Value& each) { return gains(each); });
}

bool StepSums::is_outer_product(const Value& x) const {
  const auto is_repeated = [&](const Value& each) { return elements_of(behind_broadcasts(each)) < elements_of(x); };
  return x.is(Op::Mul) && std::ranges::all_of(operands_of(x), is_repeated);
}

bool StepSums::is_remade(const Value& x) const {
  if (is_linear_view(x)) return elements_of(x) >= elements_of(x.operand(0)) || loop_.sliced_operand(x.operand(0));
  return is_float_cast(x) ? size_of(x.dtype()) > size_of(x.operand(0).dtype()) : is_outer_product(x);
}

void StepSums::find_stacks(const Value& x, std::set<NodeId>& stacks) const {
  if (!varies_[x.id()] || loop_.sliced_operand(x)) return;
  if (is_remade(x)) {
    for (const Value& operand : operands_of(x)) find_stacks(operand, stacks);
  } else if (!loop_.stacks(x)) {
    stacks.insert(x.id());
  }
}

double StepSums::bytes_to_stack(const std::vector<Value>& values) const {
  std::set<NodeId> stacks;
  for (const Value& x : values) find_stacks(x, stacks);
  return sum_over(stacks, [&](NodeId id) {
    const Value x(loop_.body(), id);
    return elements_of(x) * size_of(x.dtype()) * static_cast<double>(loop_.count());
  });
}

Value StepSums::outside(const Value& x) {
  if (const auto known = outside_.find(x.id()); known != outside_.end()) return known->second;
  if (const Value operand = varies_[x.id()] ? loop_.sliced_operand(x) : loop_.captured_operand(x)) return operand;
  if (varies_[x.id()] && !is_remade(x)) return loop_.stacked(x);
  Graph& graph = loop_.graph();
  Node node = x.node();
  const auto batched = transformed(node.operands, [&](NodeId id) { return static_cast<bool>(varies_[id]); });
  node.operands = transformed(operands_of(x), [&](const Value& operand) { return outside(operand).id(); });
  return outside_[x.id()] = {graph,
                             varies_[x.id()] ? add_batched(graph, node, batched, loop_.count()) : graph.add(node)};
}

Value StepSums::at_all_steps(const Value& x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), loop_.count());
  return varies_[x.id()] ? outside(x) : outside(x).spread(shape, {0});
}

Value StepSums::summed_after(const Value& term) {
  Graph& graph = loop_.graph();
  Node node = term.node();
  if (term.is(Op::Mul)) return {graph, graph.reduce(Reducer::Sum, at_all_steps(term).id(), {0})};
  const size_t first = term.is(Primitive::Scatter) ? 1 : 0;
  for (size_t n = 0; n < node.operands.size(); ++n)
    node.operands[n] = (n < first ? outside(term.operand(n)) : at_all_steps(term.operand(n))).id();
  if (term.is(Primitive::Reduce)) {
    for (int& axis : node.axes) ++axis;
    node.axes.insert(node.axes.begin(), 0);
    return {graph, graph.add(node)};
  }
  const std::vector<Index> at = coordinates(graph[node.operands[1]].shape);
  const Bindings moved = at_coordinates({at.begin() + 1, at.end()});
  node.index = substituted(node.index, moved);
  node.valid = node.valid.substitute(moved);
  // In 16 bits, the many updates of one place would each be rounded.
  for (const size_t n : {0, 1}) node.operands[n] = Value(graph, node.operands[n]).to(compute_type(node.dtype)).id();
  return {graph, graph.add(node)};
}

Value StepSums::of_sums(const Value& term, const std::vector<Sum>& sums) {
  const Node node = term.node();
  const Value first = sums[0]().to(compute_type(node.dtype));
  if (term.is(Primitive::View)) return first.view(node.shape, node.index, node.valid);
  if (term.is(Op::Cast)) return first;
  if (term.is(Op::Neg)) return -first;
  return map(node.op, first, sums.size() > 1 ? sums[1]() : outside(term.operand(1)).to(first.dtype()));
}

}  // namespace warpsmith::autodiff
