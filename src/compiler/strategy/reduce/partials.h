#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// A region's totals in two launches: groups of threads each store a partial state, and a second launch merges those
/// in a fixed order.
class Partials {
 public:
  /// One for each state that the totals are fields of.
  struct Reduction {
    Reducer reducer;
    TermId value;
    Index guard;
    int first_tensor;  // of those with its fields
  };

  /// Each of `slots` has a state for each point of `axes`. Their scratch is added to `tensors`.
  Partials(const Region& region, Axes axes, int64_t slots, std::vector<SizedTensor>& tensors);

  const std::vector<Reduction>& reductions() const { return reductions_; }
  /// The registers that the states of one point take.
  int64_t words() const { return std::ssize(scratch_); }
  /// `place` is a position among the axes.
  void store(Builder& builder, const Reduction& reduction, const std::string& state, const Index& slot,
             const Index& place, const Index& guard) const;
  Plan::Step merging(const Context& context) const;
  const std::vector<SizedTensor>& scratch() const { return scratch_; }

 private:
  std::vector<Reduction> reductions_;
  std::vector<SizedTensor> scratch_;
  Region merging_;
};

}  // namespace warpsmith::strategy
