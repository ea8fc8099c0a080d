#pragma once

#include <string>

#include "ir/support/tensor_spec.h"
#include "runtime/device/diagnosis.h"
#include "verify/judge/kernels/compare.cuh"

namespace warpsmith {

/// Says where and how an output is wrong. `relative` is its relative tolerance.
std::pair<Diagnosis, std::string> describe_mismatch(const TensorSpec& output, const sweeps::Differences& found,
                                                    double relative);

}  // namespace warpsmith
