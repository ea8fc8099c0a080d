#pragma once

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// A region of outer GEMMs whose left operands, the weights, are elementwise work on inner GEMMs. Attention's
/// backward pass is two of them or a crossed one, and attention without a softmax is one.
struct ChainForm {
  struct Outer {
    TermId sum = -1;
    TermId weight = -1;
    TermId values = -1;
  };

  /// Each has the rows on its left, and on its right the axis `streamed`, along which the outer GEMMs sum.
  std::vector<Gemm> inner;
  std::vector<Outer> outer;
  std::optional<Outer> crossed;  // one more, which sums along the rows
  Axes batch;
  Axes rows;
  Axes repeats;  // the other axes that the outer GEMMs sum over
  Axis streamed;
  Axis features;  // of the values
  DType type{};
  std::vector<Index> visible;  // every weight is 0 unless all of these hold
  /// The same for masks with a finite number, except where one covers a whole row of a softmax, whose `shift` (the
  /// logsumexp or the maximum) is then about as low.
  std::vector<Index> shown;
  TermId shift = -1;

  /// `outer`, and then `crossed`.
  std::vector<Outer> all_outer() const;
  /// Those that the weights need, down to the inner GEMMs.
  std::vector<TermId> weight_terms(const Terms& terms) const;
};

std::optional<ChainForm> find_chain(const Region& region, bool approximate);

}  // namespace warpsmith::strategy
