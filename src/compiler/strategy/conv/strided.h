#pragma once

#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

/// A load with a linear offset as a tensor whose coordinates may each sum several axes, with its guard as their bounds.
/// Axes of `batch` get no dimension of their own where they can share one. Nothing if TMA can't read it.
std::optional<TmaOperand> as_strided(const Region& region, const Term& load, const Axes& axes, const Axes& batch,
                                     const Subpixels& subpixels, const TensorUnits::Tma& tma);

}  // namespace warpsmith::strategy
