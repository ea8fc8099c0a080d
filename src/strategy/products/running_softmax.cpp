#include "strategy/products/running_softmax.h"

#include <cmath>
#include <numbers>

namespace warpsmith::strategy {

using namespace schedule;

RunningSoftmax::RunningSoftmax(const Region& region, const AttentionForm& form, Builder& builder, const Names& row_axes,
                               const Axis& quad)
    : region_(region),
      form_(form),
      builder_(builder),
      quad_(quad.name),
      top_(builder.state("top", Reducer::Max, DType::F32, row_axes)),
      total_(builder.state("total", Reducer::Sum, DType::F32, row_axes)) {}

RunningSoftmax::Step RunningSoftmax::add(Emitter& emitter, const std::string& products, const Names& keys,
                                         const VisibleTiles& visible, const Index& seen) {
  Builder& b = builder_;
  const TermId product = form_.scores.sums[0];
  emitter.known[product] = b.apply(Op::Cast, {b.read(products)}, region_.terms[product].dtype);
  emitter.assume(both(visible.linear, visible.other));  // wherever the score counts
  std::string score = b.apply(Op::Cast, {emitter(form_.score)});
  if (!seen.is(1))
    score = b.apply(Op::Where, {b.define("seen", Iota{{}, DType::Bool, seen}), score, b.number(-INFINITY)});

  const std::string old_top = b.read(top_);
  b.add(Accumulate{top_, {score}, keys});
  b.add(Combine{top_, quad_});
  const std::string gap = b.apply(Op::Sub, {old_top, shift()});
  Step step;
  step.correction = b.apply(Op::QuickExp2, {b.apply(Op::Mul, {gap, b.number(to_exponent())})});
  step.weights = weight(score);
  b.add(Assign{total_, b.apply(Op::Mul, {b.read(total_), step.correction})});
  b.add(Accumulate{total_, {step.weights}, keys});
  return step;
}

RunningSoftmax::Totals RunningSoftmax::finish(const std::string& weighted) {
  Builder& b = builder_;
  b.add(Combine{total_, quad_});
  Totals totals = {b.read(weighted), pinned_product(b.read(top_), form_.scale), b.read(total_)};
  if (!uses_fma() || region_.stores.size() == 1) return totals;
  // The FMA gives the largest score a weight that is not quite 1. That cancels in the result, but not in a stored
  // logsumexp.
  const std::string inverse = b.apply(Op::Reciprocal, {weight(shift())});
  for (std::string* sum : {&totals.weighted, &totals.total}) *sum = b.apply(Op::Mul, {*sum, inverse});
  return totals;
}

double RunningSoftmax::to_exponent() const { return form_.scale * std::numbers::log2e; }

/// Unless a huge score, such as a mask's, could overflow in it, or its rounding would show.
bool RunningSoftmax::uses_fma() const { return to_exponent() <= 1 && form_.scores.type != DType::F32; }

std::string RunningSoftmax::pinned_product(const std::string& value, double factor) {
  return builder_.define(
      "mul", Apply{.op = Op::Mul, .operands = {value, builder_.number(factor)}, .arithmetic = Arithmetic::PinnedExact});
}

std::string RunningSoftmax::shift() {
  Builder& b = builder_;
  const std::string top = b.read(top_);
  // A row that has seen only minus infinity is shifted by 0.
  return b.apply(Op::Where, {b.apply(Op::Equal, {top, b.number(-INFINITY)}), b.number(0), top});
}

std::string RunningSoftmax::weight(const std::string& score) {
  Builder& b = builder_;
  const std::string factor = b.number(to_exponent());
  const std::string exponent =
      uses_fma() ? b.apply(Op::Sub, {b.apply(Op::Mul, {score, factor}), pinned_product(shift(), to_exponent())})
                 : b.apply(Op::Mul, {b.apply(Op::Sub, {score, shift()}), factor});
  return b.apply(Op::QuickExp2, {exponent});
}

}  // namespace warpsmith::strategy
