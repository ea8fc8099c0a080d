#pragma once

#include <cstdint>

#include "ir/support/dtype.h"

namespace warpsmith {

/// What is known of a problem's arithmetic.
struct Precision {
  /// The most terms that are added up for one output element, over all reductions on the way to it.
  int64_t reduction_length = 1;
  /// The least precise float type that the problem computes in or casts to, beyond its outputs' own.
  DType narrowest = DType::F64;
  /// Whether the problem has a GEMM that PyTorch's switches allow in TF32.
  bool tf32 = false;
  /// Multiplies every tolerance, to study how much a verdict depends on them.
  double scale = 1;
  /// Whether it rounds or compares floats, and `Pattern::Halves` gets there with no rounding error.
  bool exact_jumps = false;
  /// Whether TF32 loses nothing of `Pattern::Short`.
  bool exact_gemms = false;
};

/// Whether a constant of the code is worth having among the inputs. Only a threshold is, far from one.
bool is_worth_trying(double constant, bool threshold);

/// The error allowed in an output of `dtype`, relative to the size of the element and its terms.
double relative_tolerance(DType dtype, const Precision& precision);

/// How far, relatively, an input of `dtype` is moved to find the elements that rounding alone can change.
double input_uncertainty(DType dtype, const Precision& precision);

/// The most that the result of one step of `dtype` is moved, relatively, for the same purpose.
double step_uncertainty(DType dtype);

/// Whether float32 inputs may be rounded to TF32 or to 16 bits on their way.
bool rounds_float32(const Precision& precision);

/// The `atol` and `rtol` of KernelBench's own test.
double loose_tolerance(DType dtype);

}  // namespace warpsmith
