#pragma once

#include <vector>

#include "compiler/schedule/schedule.h"

namespace warpsmith {

/// For each pair of an output's number and an input's, whether the two may be the same memory. They may if they have
/// one layout, and each element is last read by the thread that then writes it, or by an earlier launch.
std::vector<bool> may_overwrite(const Schedule& schedule, const std::vector<std::pair<size_t, size_t>>& pairs);

}  // namespace warpsmith
