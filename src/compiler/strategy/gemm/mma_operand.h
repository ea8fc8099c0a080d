#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// The value of an operand in the type of a warp's MMA. It is 0 where `inside` fails.
std::string mma_operand(Emitter& emitter, const Terms& terms, Builder& builder, TermId id, DType type,
                        const Index& inside);

/// Whether an operand of 16-bit `type` is made from bit fields by sums, differences and products alone. It is then
/// dequantised two elements at a time, by 16-bit arithmetic that rounds as eager's does.
bool dequantizes_in_pairs(const Terms& terms, TermId id, DType type);

/// The value of such an operand, in pairs along a register axis.
std::string paired_operand(Emitter& emitter, const Terms& terms, Builder& builder, TermId id, DType type,
                           const Axis& along, const Index& inside);

}  // namespace warpsmith::strategy
