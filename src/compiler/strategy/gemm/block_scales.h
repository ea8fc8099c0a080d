// Block-scaled fp8: an operand is 8-bit floats times scales that stay the same for a stretch of the depth. The tensor
// cores multiply the 8-bit floats, and each step's sum is scaled as it joins the total.
#pragma once

#include "compiler/strategy/gemm/fragments.h"
#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// `gemm` with such scales set apart from its operands, if it has any.
std::optional<Gemm> with_block_scales(const Region& region, Gemm gemm, const Context& context);

/// A region that sums the scaled results of a GEMM for each block of the depth, as one GEMM of scaled operands. It
/// gives the same infinities only with block scales, where each block is one step.
std::optional<Region> with_blocks_as_steps(const Region& region, const Target& target);

/// The most depth that one pipeline stage takes. With scales, operands that were widened keep that of 8-bit floats.
int64_t deepest_step(const Gemm& gemm, const Target& target);

/// Whether a GEMM's scales stay the same through each pipeline stage that runs along `axis`.
bool keeps_scales_along(const Region& region, const Gemm& gemm, const Axis& axis, const Target& target);

/// The scales of one tile of the result, a step at a time. Those that are one number for each row are loaded a step
/// ahead, so that no step waits for them.
class StepScales {
 public:
  /// Gives an emitter at the thread's elements of one sum, and at the start of a step.
  using At = std::function<Emitter(const Index& step)>;

  StepScales(const Gemm& gemm, const Fragments& fragments, const Axis& eights, At at);

  /// The name of each sum's scale for this step, of `count` steps.
  schedule::Names begin(const Index& step, const Index& count);
  void end();

 private:
  schedule::Names products(Emitter& emitter) const;

  Builder& builder_;
  At at_;
  std::vector<std::vector<TermId>> factors_;  // of each sum
  schedule::Names ahead_;                     // states with the next step's scales
  std::optional<Emitter> next_;
};

}  // namespace warpsmith::strategy
