// A factor that is decoded from packed integers two elements at a time, by 16-bit arithmetic that rounds as eager's
// does.
#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// Whether a factor of 16-bit `type` is made from bit fields by sums, differences and products alone.
bool decodes_in_pairs(const Terms& terms, TermId id, DType type);

/// Its value, in pairs along a register axis. It is 0 where `inside` fails.
std::string paired_factor(Emitter& emitter, const Terms& terms, Builder& builder, TermId id, DType type,
                          const Axis& along, const Index& inside);

}  // namespace warpsmith::strategy
