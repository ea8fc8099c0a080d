#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// The plans for a row reduction with totals, best first. There are none if its rows are too long.
Plans plans_with_column_sums(const Region& region, const Context& context);

}  // namespace warpsmith::strategy
