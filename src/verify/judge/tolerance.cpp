#include "verify/judge/tolerance.h"

#include <algorithm>
#include <cmath>

namespace warpsmith {
namespace {

/// A chain of elementwise steps, with fast intrinsics among them, loses a few units in the last place.
constexpr double kElementwiseUlps = 16;
/// CUDA's exact functions are within this many. A step of 16 bits is computed in float32, and only rounded.
constexpr double kStepUlps = 4;
constexpr double kTf32Epsilon = 0x1p-10;

/// Rounding errors of a sum in any order add up like a random walk.
double accumulated_error(DType dtype, const Precision& precision) {
  const DType accumulator = dtype == DType::F64 && precision.narrowest == DType::F64 ? DType::F64 : DType::F32;
  return epsilon_of(accumulator) * (kElementwiseUlps + 2 * std::sqrt(static_cast<double>(precision.reduction_length)));
}

/// One rounding to a format narrower than f32, where the problem has one.
double coarse_error(DType dtype, const Precision& precision) {
  double error = precision.tf32 ? 2 * kTf32Epsilon : 0;  // both operands, and tensor cores may cut without rounding
  for (const DType type : {dtype, precision.narrowest}) {
    if (is_half(type)) error = std::max(error, epsilon_of(type));
  }
  return error;
}

}  // namespace

double relative_tolerance(DType dtype, const Precision& precision) {
  return precision.scale * (2 * coarse_error(dtype, precision) + accumulated_error(dtype, precision));
}

double input_uncertainty(DType dtype, const Precision& precision) {
  return coarse_error(dtype, precision) + accumulated_error(dtype, precision);
}

double step_uncertainty(DType dtype) { return epsilon_of(dtype) * (is_half(dtype) ? 0.5 : kStepUlps); }

bool rounds_float32(const Precision& precision) { return coarse_error(DType::F32, precision) > 0; }

bool is_worth_trying(double constant, bool threshold) {
  const double size = std::fabs(constant);
  return threshold ? size == 0 || (size >= 0x1p-40 && size <= 0x1p24) : size >= 0x1p-20 && size <= 256 && size != 1;
}

double loose_tolerance(DType dtype) { return is_half(dtype) ? 1e-2 : 1e-4; }

}  // namespace warpsmith
