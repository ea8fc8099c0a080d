#pragma once

#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

/// The value of the low bits of `bits` as a scalar float type.
double float_value(uint64_t bits, Type type);

/// `value` rounded to a scalar float type. NaN becomes the GPU's canonical NaN, except in F64.
/// With `finite`, what is too large becomes the largest finite value.
uint64_t float_bits(double value, Type type, Rounding rounding = Rounding::Nearest, bool finite = false);

/// `bits`, or a zero of the same sign if it is subnormal.
uint64_t flush_subnormal(uint64_t bits, Type type);

/// `value` rounded under .ftz: zero if it would be below the least normal value even with an unbounded exponent.
uint64_t flushed_bits(double value, Type type, Rounding rounding);

/// Clamps to [0, 1], and NaN to 0.
inline double saturated(double value) { return value > 0 ? (value < 1 ? value : 1) : 0; }

/// The lesser or greater value, with -0 below +0. A NaN is ignored unless both are.
double float_minimum(double a, double b);
inline double float_maximum(double a, double b) { return -float_minimum(-a, -b); }

}  // namespace warpsmith::sim
