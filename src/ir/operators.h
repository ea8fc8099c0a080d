#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/support/dtype.h"

namespace warpsmith {

/// Elementwise operators, with eager PyTorch's results for NaN, infinity and negative integers. Each has one row in
/// operators.cpp and one device function of the same name in codegen/cuda/device/math.cuh.
// clang-format off
enum class Op : uint8_t {
  Cast,     // converts; between float types the result may stay wider than its type
  RoundTo,  // a cast that the user wrote: the result is rounded to its type
  Bitcast,
  Where,
  Add, Sub, Mul, Div, FloorDiv, TruncDiv, Remainder, Fmod, Pow, Maximum, Minimum, Atan2, Hypot, CopySign,
  And, Or, Xor, ShiftLeft, ShiftRight,
  Equal, NotEqual, Less, LessEqual,
  Neg, Abs, Not, Floor, Ceil, Trunc, Round, SignBit,
  Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sqrt, Rsqrt, Reciprocal, Sigmoid,
  Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Lgamma,
  QuickExp2,  // within a few parts in ten million, and 0 below 2^-126
  AndOr,      // (a & b) | c, as one instruction even where b and c are constants
};
// clang-format on

/// One element: `real` for a float type, `integer` for the others.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

struct OpInfo {
  enum class Takes : uint8_t { Any, Numbers, Floats, Bits };  // Bits: integers and bool
  Op op;
  std::string_view name;
  int arity;
  Takes takes;
  bool gives_bool;
  bool jumps;  // the result jumps at a threshold, so a 16-bit operand must be rounded first
  int cost;    // instructions, roughly
  double (*real)(double, double);
  int64_t (*integer)(int64_t, int64_t);
};

const OpInfo& info(Op op);
std::optional<Op> op_named(std::string_view name);
constexpr bool converts(Op op) { return op <= Op::Bitcast; }

/// The type of `op`'s result; an InputError if the operands don't suit it. `target` is read only by conversions.
DType result_type(Op op, std::span<const DType> operands, DType target);

/// Applies `op` with floats in float64. `from` is the type of the last operand, and `to` that of the result.
Scalar apply(Op op, DType from, DType to, std::span<const Scalar> operands);

/// A way to reduce many elements to a small state, whose fields are the results. Max and Min carry NaN through;
/// ArgMax and ArgMin give the first NaN, or else the first of equal extremes.
enum class Reducer : uint8_t {
  Sum,
  Prod,
  Max,
  Min,
  ArgMax,   // fields: value, index
  ArgMin,   // fields: value, index
  Softmax,  // fields: max, sum of exp(x - max) (0 where every x is minus infinity)
  Moments,  // fields: mean, m2 (the sum of squared distances from the mean), count
  NanMin,   // the first element in sorted order: NaN only if all are
};

struct ReducerInfo {
  std::string_view name;
  std::span<const std::string_view> fields;
  bool floats_only;
};

const ReducerInfo& info(Reducer reducer);
std::optional<Reducer> reducer_named(std::string_view name);
constexpr bool finds_index(Reducer reducer) { return reducer == Reducer::ArgMax || reducer == Reducer::ArgMin; }
DType field_type(Reducer reducer, int field, DType element);

/// How one float operation is carried out. A pinned one gives the same bits in every kernel: it is never contracted
/// into an FMA, and it does not follow the kernel's choice between exact and approximate functions.
enum class Arithmetic : uint8_t { Free, PinnedExact, PinnedApproximate };

constexpr bool is_approximate(Arithmetic arithmetic, bool kernel_is) {
  return arithmetic == Arithmetic::Free ? kernel_is : arithmetic == Arithmetic::PinnedApproximate;
}

}  // namespace warpsmith
