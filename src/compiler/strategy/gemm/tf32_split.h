// The left operand of a strict float32 GEMM, read where it lies and split into two TF32 numbers in registers. That
// saves writing it out twice over and reading that back, which is most of the time where the other operand is narrow.
#pragma once

#include <array>

#include "compiler/strategy/gemm/fragments.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {

/// Its high part is cut and not rounded, so its low part has one bit less of room than kLowPartScale needs.
constexpr double kCutLowPartScale = kLowPartScale / 2;

/// The high and the low part of a warpgroup's rows of a stage, as MMAs take them. `eights` are those of the depth.
std::array<schedule::Matrix, 2> split_in_registers(const Fragments& fragments, const TmaTile& tile, const Index& slot,
                                                   const Index& first_row, const Axis& eights);

}  // namespace warpsmith::strategy
