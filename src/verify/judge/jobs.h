#pragma once

#include "runtime/device/sweep.h"
#include "warpsmith/embedded.h"

namespace warpsmith {

inline SweepCode compare_code() { return {"Compare", embedded::compare_kernels()}; }
inline SweepCode checksum_code() { return {"Checksum", embedded::inputs_kernels()}; }
inline SweepCode perturbation_code() { return {"Perturbation", embedded::inputs_kernels()}; }

}  // namespace warpsmith
