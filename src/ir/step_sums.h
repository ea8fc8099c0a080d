// Sums over the steps of a loop, as the gradients of its captured operands are.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "ir/loop_builder.h"

namespace warpsmith::autodiff {

/// A sum of each step's GEMM, reduction or scatter becomes one such over all steps, after the loop, which stacks its
/// operands. Any other sum is carried, and so is one whose operands would take too much memory.
class StepSums {
 public:
  /// Gives the sum, in the compute type, once the loop is finished.
  using Sum = std::function<Value()>;

  /// The body must have all its work. GEMMs may stack `most_bytes` in all. Others gain less, and each may stack only
  /// `few_bytes` of those.
  StepSums(LoopBuilder& loop, double most_bytes, double few_bytes);

  Sum add(const Value& term);

 private:
  /// The operands that `term` is a linear function of, if it is the same function at each step.
  std::vector<Value> linear_operands(const Value& term) const;
  /// The operands that `term` adds up, if it is a GEMM, a reduction or a scatter and there is room for them.
  std::vector<Value> summed_operands(const Value& term) const;
  bool gains(const Value& term) const;

  /// Whether it is made again after the loop from its operands, because they are smaller.
  bool is_remade(const Value& x) const;
  bool is_outer_product(const Value& x) const;
  /// Adds the values that have yet to be stacked for `x`.
  void find_stacks(const Value& x, std::set<NodeId>& stacks) const;
  double bytes_to_stack(const std::vector<Value>& values) const;

  /// After the loop: `x` at all steps, or once if it does not vary.
  Value outside(const Value& x);
  Value at_all_steps(const Value& x);
  Value summed_after(const Value& term);
  Value of_sums(const Value& term, const std::vector<Sum>& sums);

  LoopBuilder& loop_;
  double bytes_left_;
  double few_bytes_;
  std::vector<bool> varies_;
  std::map<NodeId, Value> outside_;
};

}  // namespace warpsmith::autodiff
