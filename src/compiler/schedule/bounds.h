#pragma once

#include "compiler/schedule/schedule.h"

namespace warpsmith::schedule {

/// Makes sure that a kernel stays inside its arrays at every value of its sizes. Each access that depends on a size is
/// proved to be in bounds, under the conditions around it, or gets a guard that makes it so. Gives the number of those
/// guards. An InputError for an access that can take no guard, as a tensor map can't.
int keep_in_bounds(Kernel& kernel);

}  // namespace warpsmith::schedule
