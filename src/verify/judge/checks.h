#pragma once

#include "verify/judge/comparison.h"

namespace warpsmith {

/// Adds the problem's own checks of the outputs in `arena` to `comparison`. A BrokenReference if one fails that the
/// reference fails too.
void run_checks(const Arena& arena, const Reference& reference, Comparison& comparison);

}  // namespace warpsmith
