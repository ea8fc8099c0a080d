#pragma once

#include "compiler/strategy/ragged/layout.h"
#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy::ragged {

/// The plan for a ragged region with this layout and mapping. The layout's tables come first in its scratch, and no
/// step writes them. It has no estimate. A schedule::OverLimit if it needs more than the target has.
Plan plan_with(const Region& region, const Layout& layout, const Mapping& mapping, const Context& context);

/// The plans that know nothing of the rows but their mean length, best first. None unless the region is ragged.
Plans plans_in_place(const Region& region, const Context& context);

/// One thread for each element of a row, if the region is ragged.
std::optional<Plan> plain_in_place(const Region& region, const Context& context);

/// Whether the columns that `tensor` holds only ever choose single elements, so that they can be renumbered.
bool can_renumber(const Form& form, int tensor);

}  // namespace warpsmith::strategy::ragged
