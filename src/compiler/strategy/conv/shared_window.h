// A convolution with few output channels is bound by loading its input again for each tap. The taps along one axis can
// instead share a box that is a few lines taller, and each reads it from another line on.
#pragma once

#include "compiler/strategy/gemm/wgmma_pipeline.h"

namespace warpsmith::strategy {

/// `ready` with one axis of taps taken out of its depth. The input is read at the lowest tap, and the weights of all
/// taps lie side by side. Nothing if no operand slides along the last axis but one of its own.
std::optional<TmaGemm> with_shared_window(TmaGemm ready);

}  // namespace warpsmith::strategy
