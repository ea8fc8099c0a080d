#pragma once

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// A region that weighs values by the softmax of scores, which are elementwise work on a GEMM of queries and keys.
struct AttentionForm {
  Gemm scores;  // queries on the left, and keys, which run along the region's one column axis, on the right
  TermId values = -1;
  Axis features;  // the values' other axis
  TermId result = -1;

  /// The softmax takes `score` times `scale` where all of `visible` hold, and minus infinity elsewhere.
  TermId score = -1;
  double scale = 1;
  std::vector<Index> visible;
  std::vector<TermId> statistics;  // the softmax's fields

  /// A weight is exp(that - `shift`) put through `scalings` in order. Each is linear in its operand `operand`, and its
  /// other operands are the same for a whole row, so it can be applied to the weighted sum instead.
  struct Scaling {
    TermId term;
    size_t operand;
  };
  TermId shift = -1;
  std::vector<Scaling> scalings;
};

std::optional<AttentionForm> find_attention(const Region& region, bool approximate);

}  // namespace warpsmith::strategy
