#pragma once

#include "compiler/pipeline.h"
#include "verify/judge/verify.h"

namespace warpsmith {

/// Judges one plan of a region against the region itself in float64. A tensor that it writes only in part, as a cache
/// is written, is state: the rest must stay as it was.
Verdict verify_region(const Region& region, const Plan& plan, const std::shared_ptr<Device>& device, Level level);

/// Verifies a program that is too large to simulate. Each region is cut down to a few blocks' worth, planned again with
/// the chosen plan's recipe where that is still offered, and held against the float64 evaluator.
Verdict verify_reduced(const Planning& planning, const std::shared_ptr<Device>& device, Level level);

}  // namespace warpsmith
