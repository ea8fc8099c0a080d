#pragma once

#include "compiler/strategy/gemm/wgmma_pipeline.h"

namespace warpsmith::strategy {

/// A GEMM whose left operand is read in patches, and the launch that packs its weights in the order of its steps.
struct PatchedGemm {
  TmaGemm ready;
  Plan packing;
  Region with_scratch;
};

/// The ways worth trying to deal a convolution's channels and taps out to steps; none if its input suits no patch.
std::vector<PatchedGemm> patched_gemms(const Region& region, const Gemm& gemm, const Subpixels& subpixels,
                                       const Context& context);

}  // namespace warpsmith::strategy
