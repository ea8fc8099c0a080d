#pragma once

#include "runtime/device/sweep.h"

namespace warpsmith {
namespace embedded {
std::string_view compare_kernels();
std::string_view inputs_kernels();
}  // namespace embedded

inline SweepCode compare_code() { return {"Compare", embedded::compare_kernels()}; }
inline SweepCode checksum_code() { return {"Checksum", embedded::inputs_kernels()}; }
inline SweepCode perturbation_code() { return {"Perturbation", embedded::inputs_kernels()}; }

}  // namespace warpsmith
