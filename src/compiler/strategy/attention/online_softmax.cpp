#include "compiler/strategy/attention/online_softmax.h"

#include <cmath>
#include <numbers>

namespace warpsmith::strategy {

using namespace schedule;

namespace {

/// A subnormal weight counts beside a huge value. One that TF32 would take for 0 is rounded up, as 0 makes NaN of an
/// infinite value.
std::string unflushed_exp2(Builder& b, const std::string& x) {
  constexpr double kLeastTf32 = -136;
  constexpr double kRoundsToZero = -150;
  const std::string power = b.apply(Op::Exp2, {b.apply(Op::Maximum, {x, b.number(kLeastTf32)})});
  return b.apply(Op::Where, {b.apply(Op::Less, {x, b.number(kRoundsToZero)}), b.number(0), power});
}

}  // namespace

std::string passes(const AttentionForm::Test& test, Emitter& emitter, Builder& builder) {
  return test.holds ? emitter(test.term) : builder.apply(Op::Not, {emitter(test.term)});
}

OnlineSoftmax::OnlineSoftmax(const Region& region, const AttentionForm& form, Builder& builder, const Names& row_axes,
                             const Axis& quad)
    : region_(region),
      form_(form),
      builder_(builder),
      row_axes_(row_axes),
      quad_(quad.name),
      top_(builder.state("top", Reducer::Max, DType::F32, row_axes)),
      total_(builder.state("total", Reducer::Sum, DType::F32, row_axes)) {}

OnlineSoftmax::Step OnlineSoftmax::add(Emitter& emitter, const std::string& products, const Names& keys,
                                       const Index& seen, bool full) {
  Builder& b = builder_;
  emitter.give(form_.scores.sums[0], products);
  Index visible = 1;
  for (const Index& condition : form_.visible.places) visible = both(visible, condition);
  emitter.assume(visible);  // wherever the score counts
  if (full) {
    for (const TermId id : form_.addends) emitter.known[id] = b.number(0, region_.terms[id].dtype);
    for (const auto& [id, holds] : form_.choices)
      emitter.known[id] = b.define(holds ? "always" : "never", Constant{{}, DType::Bool, {0, holds ? 1 : 0}});
  }
  std::string score = b.apply(Op::Cast, {emitter(full ? form_.plain : form_.score)});
  for (size_t n = 0; !full && n < form_.visible.tests.size(); ++n)
    score = b.apply(Op::Where, {passes(form_.visible.tests[n], emitter, b), score, b.number(-INFINITY)});
  if (!seen.is(1))
    score = b.apply(Op::Where, {b.define("seen", Iota{{}, DType::Bool, seen}), score, b.number(-INFINITY)});

  const std::string old_top = b.read(top_);
  // In a full tile, the factor that lies under the masks is left for the exponent too.
  const double left_out = full ? form_.plain_factor : 1;
  const auto whole = [&](const std::string& x) {
    return left_out == 1 ? x : b.apply(Op::Mul, {x, b.number(left_out)});
  };
  const std::string own_top = left_out == 1 ? top_ : b.state("tile_top", Reducer::Max, DType::F32, row_axes_);
  b.add(Accumulate{own_top, {score}, keys});
  if (own_top != top_) b.add(Accumulate{top_, {whole(b.read(own_top))}});
  b.add(Combine{top_, quad_});
  // A row that has seen only minus infinity is shifted by 0.
  const std::string top = b.read(top_);
  const std::string shift = b.apply(Op::Where, {b.apply(Op::Equal, {top, b.number(-INFINITY)}), b.number(0), top});
  const double to_exponent = form_.scale * std::numbers::log2e;
  const std::string factor = b.number(to_exponent);
  const auto exponent = [&](const std::string& x) { return b.apply(Op::Mul, {b.apply(Op::Sub, {x, shift}), factor}); };
  Step step;
  const auto exp2 = [&](const std::string& x) {
    return form_.scores.type == DType::F32 ? unflushed_exp2(b, x) : b.apply(Op::QuickExp2, {x});
  };
  step.correction = b.apply(form_.scores.type == DType::F32 ? Op::Exp2 : Op::QuickExp2, {exponent(old_top)});
  // One fused multiply-add, unless a huge score, such as a mask's, could overflow in it, or its rounding would show.
  // It does in a stored logsumexp, since the largest score's weight is then not quite 1.
  const bool fuses = to_exponent * left_out <= 1 && form_.scores.type != DType::F32 && region_.stores.size() == 1 &&
                     (full || !form_.has_soft_masks());
  step.weights = exp2(fuses ? b.apply(Op::Sub, {b.apply(Op::Mul, {score, b.number(to_exponent * left_out)}),
                                                b.apply(Op::Mul, {shift, factor})})
                            : exponent(whole(score)));
  b.add(Assign{total_, b.apply(Op::Mul, {b.read(total_), step.correction})});
  b.add(Accumulate{total_, {step.weights}, keys});
  // A NaN that is dropped here still reaches the result, through the total.
  for (const TermId flag : form_.kept) step.weights = b.apply(Op::Where, {emitter(flag), step.weights, b.number(0)});
  return step;
}

OnlineSoftmax::Totals OnlineSoftmax::finish() {
  builder_.add(Combine{total_, quad_});
  const Apply scaled = {.op = Op::Mul,
                        .operands = {builder_.read(top_), builder_.number(form_.scale)},
                        .arithmetic = Arithmetic::PinnedExact};
  return {builder_.define("mul", scaled), builder_.read(total_)};
}

}  // namespace warpsmith::strategy
