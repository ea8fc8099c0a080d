#pragma once

#include "compiler/strategy/plan.h"

namespace warpsmith::strategy {

inline constexpr Strategy kInTurn = {"in_turn", "in two passes"};

/// A plan for `region` from those of the two regions that it was made of, which count tensors as it does. It lets the
/// tuner race a fused region against the cut that keeps them apart.
Plan in_turn(const Plan& first, const Plan& second, const Region& region);

}  // namespace warpsmith::strategy
