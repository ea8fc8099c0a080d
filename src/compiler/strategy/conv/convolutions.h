// What turns a convolution into a GEMM whose operands TMA can read.
#pragma once

#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/tma_operand.h"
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

/// A load with a linear offset as a tensor whose coordinates may each sum several axes, with its guard as their bounds.
/// Axes of `batch` get no dimension of their own where they can share one. Nothing if TMA can't read it.
std::optional<TmaOperand> as_strided(const Region& region, const Term& load, const Axes& axes, const Axes& batch,
                                     const Subpixels& subpixels, const TensorUnits::Tma& tma);

/// A convolution with few output channels is bound by loading its input again for each tap. The taps along one axis can
/// instead share a box that is a few lines taller, and each reads it from another line on.
/// `ready` with one axis of taps taken out of its depth. The input is read at the lowest tap, and the weights of all
/// taps lie side by side. Nothing if no operand slides along the last axis but one of its own.
std::optional<TmaGemm> with_shared_window(TmaGemm ready);

}  // namespace warpsmith::strategy
