#include "apps/sparse/operators.h"

#include "apps/sparse/sketch.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::sparse {
namespace {

Reducer reducer_for(const std::string& reduce) {
  if (reduce == "sum" || reduce == "mean") return Reducer::Sum;
  if (reduce != "min" && reduce != "max") fail("reduce is 'sum', 'mean', 'min' or 'max', not '{}'", reduce);
  return reduce == "min" ? Reducer::Min : Reducer::Max;
}

NodeId times_values(Sketch& s, NodeId entries) {
  if (!s.has("values")) return entries;
  return s(Op::Mul, {s.spread(s.operand("values", {s.structure(0).entries()}), s.shape(entries)), entries});
}

/// A row with no entry gives 0, whatever the reducer.
void sketch_matmul(Sketch& s, const OperatorOptions& options) {
  const NodeId x = options.before ? s.call(*options.before, s.stored("x")) : s.stored("x");
  const Reducer reducer = reducer_for(options.reduce);
  NodeId out = s.reduce(0, reducer, times_values(s, s.widened(s.at_columns(0, x))));
  const Extents shape = s.shape(out);
  const NodeId lengths = s.spread(s.lengths(0), shape);
  if (options.reduce == "mean") out = s(Op::Div, {out, s(Op::Maximum, {lengths, s.number(1)})});
  if (reducer != Reducer::Sum) out = s(Op::Where, {s(Op::Less, {s.number(0), lengths}), out, s.number(0)});
  if (s.has("bias")) out = s(Op::Add, {out, s.tiled(s.operand("bias", {shape.begin() + 1, shape.end()}), shape)});
  s.graph.output("out", options.after ? s.call(*options.after, out) : s.graph.convert(Op::Cast, out, s.graph[x].dtype));
}

void sketch_sum_gradient(Sketch& s, const OperatorOptions& options) {
  NodeId share = s.operand("gradient");
  if (options.reduce == "mean")
    share = s(Op::Div, {share, s(Op::Maximum, {s.spread(s.lengths(0), s.shape(share)), s.number(1)})});
  s.output("x_gradient", s.reduce(1, Reducer::Sum, s.at_columns(1, share)), "gradient");
}

void sketch_extreme_gradient(Sketch& s, const OperatorOptions& options) {
  const NodeId x = s.operand("x");
  const NodeId neighbours = s.at_columns(0, x);
  const NodeId extreme = s.reduce(0, reducer_for(options.reduce), neighbours);
  const NodeId ties = s.reduce(0, Reducer::Sum, s.widened(s(Op::Equal, {neighbours, s.at_rows(0, extreme)})));
  const NodeId share = s(Op::Div, {s.operand("gradient", s.shape(extreme)), s(Op::Maximum, {ties, s.number(1)})});
  const NodeId won = s(Op::Equal, {s.at_rows(1, x), s.at_columns(1, extreme)});
  s.output("x_gradient", s.reduce(1, Reducer::Sum, s(Op::Where, {won, s.at_columns(1, share), s.number(0)})), "x");
}

void sketch_sampled(Sketch& s) {
  const Extents right = s.shape(s.stored("right"));
  if (right.size() != 2) fail("a sampled matmul takes matrices, not the shape [{}]", join(right));
  const NodeId left = s.at_rows(0, s.operand("left", {s.structure(0).rows(), right[1]}));
  const NodeId dots = s.sum_of_last(s(Op::Mul, {left, s.at_columns(0, s.operand("right"))}));
  s.graph.output("out", times_values(s, dots));
}

void sketch_pairs(Sketch& s) {
  const NodeId products = s(Op::Mul, {s.at_columns(0, s.operand("left"), 1), s.at_columns(0, s.operand("right"))});
  s.graph.output("out", s.reduce(0, Reducer::Sum, products));
}

}  // namespace

Operator make_operator(std::string_view name, std::vector<std::shared_ptr<const Structure>> structures,
                       const std::vector<TensorSpec>& operands, const OperatorOptions& options) {
  Sketch sketch(std::move(structures), operands);
  if (name == "matmul") {
    sketch_matmul(sketch, options);
  } else if (name == "sum_gradient") {
    sketch_sum_gradient(sketch, options);
  } else if (name == "extreme_gradient") {
    sketch_extreme_gradient(sketch, options);
  } else if (name == "sampled") {
    sketch_sampled(sketch);
  } else if (name == "pairs") {
    sketch_pairs(sketch);
  } else if (name.starts_with("gatv2") || name.starts_with("transformer")) {
    sketch_attention(sketch, name, options);
  } else {
    fail("there is no sparse operator {}", name);
  }
  return sketch.finish();
}

}  // namespace warpsmith::sparse
