#pragma once

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// A region of outer GEMMs whose left operands, the weights, are elementwise work on inner GEMMs. Attention's
/// backward pass is two of them, and attention without a softmax is one.
struct ChainForm {
  struct Outer {
    TermId sum = -1;
    TermId weight = -1;
    TermId values = -1;
  };

  /// Each has the rows on its left, and on its right the axis `streamed`, along which the outer GEMMs sum.
  std::vector<Gemm> inner;
  std::vector<Outer> outer;
  Axes batch;
  Axes rows;
  Axes repeats;  // the other axes that the outer GEMMs sum over
  Axis streamed;
  Axis features;  // of the values
  DType type{};
  std::vector<Index> visible;  // every weight is 0 unless all of these hold
};

std::optional<ChainForm> find_chain(const Region& region, bool approximate);

}  // namespace warpsmith::strategy
