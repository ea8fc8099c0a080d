#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// The value of a factor in the type of a warp's MMA. It is 0 where `inside` fails.
std::string mma_factor(Emitter& emitter, const Region& region, Builder& builder, TermId id, DType type,
                       const Index& inside);

}  // namespace warpsmith::strategy
