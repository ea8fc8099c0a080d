#pragma once

#include "compiler/strategy/emitter.h"
#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// The part of a ragged GEMM's depth that one tile sums, in a kernel's own variables.
struct DepthSpan {
  /// Looks its ends up, for the tile that `emitter` is placed at.
  DepthSpan(const Gemm& gemm, Emitter emitter);

  /// None if it is empty, or if its offsets fall.
  Index steps(int64_t depth) const { return ceil_div(max(end - start, 0), depth); }

  Index start;
  Index end;
};

/// The steps of `depth` that a tile takes on average, for the cost model. 0 if the GEMM is not ragged.
int usual_steps(const Region& region, const Gemm& gemm, int64_t depth);

/// Where a step's box lies, in an operand from `TmaOperand::with_sliding_depth`: the first of the `depth` lines that
/// the box may see, and its place among those. What would lie past the span's end falls outside them, so TMA gives
/// zeros for it, and never reads another row's entries. The whole depth has at least two steps' lines.
Bindings sliding_box(const DepthSpan& span, const Index& step, const Axis& along, int64_t depth, Builder& builder);

}  // namespace warpsmith::strategy
