// A branch that is rarely taken costs one short launch for each of its loops, since those run inside their kernels.
// Each block takes its own share of every region through all the steps, so only its own threads ever meet.
#pragma once

#include <optional>

#include "compiler/fuse/fuse.h"
#include "compiler/strategy/plan.h"

namespace warpsmith::strategy {

/// The kernels of a rare branch, which is one of the fusion's loops: one for each part or outermost loop in it. Each
/// ends at once unless the condition holds, so the host does not wait. Their tensors are numbered as the fusion's.
/// Nothing if the branch has work that one thread for each row can't do.
std::optional<std::vector<Plan::Step>> rare_branch_kernels(const Fusion& fusion, size_t branch, const Target& target);

}  // namespace warpsmith::strategy
