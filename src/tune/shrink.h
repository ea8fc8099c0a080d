#pragma once

#include "compiler/pipeline.h"
#include "verify/judge/verify.h"

namespace warpsmith {

/// Verifies a program that is too large to simulate. Each region is cut down to a few blocks' worth, planned again with
/// the chosen plan's recipe where that is still offered, and held against the float64 evaluator.
Verdict verify_shrunk(const Planning& planning, const std::shared_ptr<Device>& device, Level level);

}  // namespace warpsmith
