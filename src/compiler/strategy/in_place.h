// Plans for a region that reads what it overwrites.
#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// Whether a plan is right when the tensors `read` and `written` are one memory. It is if each element is last read by
/// the thread that then writes it, or by an earlier launch.
bool may_overwrite(const Plan& plan, int read, int written);

/// Where a plan may not overwrite what the region does, it gets a first step that copies the old value for the rest.
void save_overwritten(Plan& plan, const Region& region, const Context& context);

}  // namespace warpsmith::strategy
