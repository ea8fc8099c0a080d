#include "ir/operators.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

using Takes = OpInfo::Takes;
using I = int64_t;
using U = uint64_t;

// Integer division by zero gives 0 here and in kernels; PyTorch leaves it undefined on a GPU.
I truncated_quotient(I a, I b) { return b == 0 ? 0 : b == -1 ? static_cast<I>(-static_cast<U>(a)) : a / b; }
I truncated_rest(I a, I b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T>
bool opposes(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}
I floored_quotient(I a, I b) { return truncated_quotient(a, b) - (opposes(truncated_rest(a, b), b) ? 1 : 0); }
I floored_rest(I a, I b) { return truncated_rest(a, b) + (opposes(truncated_rest(a, b), b) ? b : 0); }

double real_rest(double a, double b) {
  const double rest = std::fmod(a, b);
  return opposes(rest, b) ? rest + b : rest;
}

double real_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double quotient = (a - rest) / b - (opposes(rest, b) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : std::nearbyint(quotient);
}

I integer_power(I base, I exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? 1 - 2 * (exponent & 1) : 0;
  U result = 1;
  for (U square = base; exponent != 0; exponent >>= 1, square *= square) result *= (exponent & 1) != 0 ? square : 1;
  return static_cast<I>(result);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REAL(expression) [](double a, [[maybe_unused]] double b) -> double { return expression; }
#define INTEGER(expression) [](I a, [[maybe_unused]] I b) -> I { return static_cast<I>(expression); }
#define MATH(op, name, cost) \
  { Op::op, #name, 1, Takes::Floats, false, false, cost, REAL(std::name(a)), nullptr }
#define COMPARISON(op, name, symbol) \
  { Op::op, name, 2, Takes::Any, true, true, 1, REAL(a symbol b), INTEGER(a symbol b) }
// NOLINTEND(bugprone-macro-parentheses)

const OpInfo kOps[] = {
    {Op::Cast, "cast", 1, Takes::Any, false, false, 0},
    {Op::RoundTo, "round_to", 1, Takes::Any, false, false, 1},
    {Op::Bitcast, "bitcast", 1, Takes::Numbers, false, true, 0},
    {Op::Where, "where", 3, Takes::Any, false, false, 1},
    {Op::Add, "add", 2, Takes::Any, false, false, 1, REAL(a + b), INTEGER(U(a) + U(b))},
    {Op::Sub, "sub", 2, Takes::Numbers, false, false, 1, REAL(a - b), INTEGER(U(a) - U(b))},
    {Op::Mul, "mul", 2, Takes::Any, false, false, 1, REAL(a* b), INTEGER(U(a) * U(b))},
    {Op::Div, "div", 2, Takes::Floats, false, false, 4, REAL(a / b)},
    {Op::FloorDiv, "floor_div", 2, Takes::Numbers, false, true, 30, real_quotient, floored_quotient},
    {Op::TruncDiv, "trunc_div", 2, Takes::Numbers, false, true, 20, REAL(std::trunc(a / b)), truncated_quotient},
    {Op::Remainder, "remainder", 2, Takes::Numbers, false, true, 30, real_rest, floored_rest},
    {Op::Fmod, "fmod", 2, Takes::Numbers, false, true, 30, REAL(std::fmod(a, b)), truncated_rest},
    {Op::Pow, "pow", 2, Takes::Numbers, false, false, 40, REAL(std::pow(a, b)), integer_power},
    {Op::Maximum, "maximum", 2, Takes::Any, false, false, 1, REAL(a > b || a != a ? a : b), INTEGER(std::max(a, b))},
    {Op::Minimum, "minimum", 2, Takes::Any, false, false, 1, REAL(a < b || a != a ? a : b), INTEGER(std::min(a, b))},
    {Op::Atan2, "atan2", 2, Takes::Floats, false, false, 40, REAL(std::atan2(a, b))},
    {Op::Hypot, "hypot", 2, Takes::Floats, false, false, 20, REAL(std::hypot(a, b))},
    {Op::CopySign, "copy_sign", 2, Takes::Floats, false, false, 1, REAL(std::copysign(a, b))},
    {Op::And, "bit_and", 2, Takes::Bits, false, false, 1, nullptr, INTEGER(a& b)},
    {Op::Or, "bit_or", 2, Takes::Bits, false, false, 1, nullptr, INTEGER(a | b)},
    {Op::Xor, "bit_xor", 2, Takes::Bits, false, false, 1, nullptr, INTEGER(a ^ b)},
    {Op::ShiftLeft, "shift_left", 2, Takes::Bits, false, false, 1, nullptr, INTEGER(U(b) < 64 ? U(a) << b : 0)},
    {Op::ShiftRight, "shift_right", 2, Takes::Bits, false, false, 1, nullptr, INTEGER(a >> std::min<U>(b, 63))},
    COMPARISON(Equal, "equal", ==),
    COMPARISON(NotEqual, "not_equal", !=),
    COMPARISON(Less, "less", <),
    COMPARISON(LessEqual, "less_equal", <=),
    {Op::Neg, "neg", 1, Takes::Numbers, false, false, 0, REAL(-a), INTEGER(-U(a))},
    {Op::Abs, "abs", 1, Takes::Numbers, false, false, 0, REAL(std::fabs(a)), INTEGER(a < 0 ? -U(a) : U(a))},
    {Op::Not, "bit_not", 1, Takes::Bits, false, false, 1, nullptr, INTEGER(~a)},
    {Op::Floor, "floor", 1, Takes::Floats, false, true, 4, REAL(std::floor(a))},
    {Op::Ceil, "ceil", 1, Takes::Floats, false, true, 4, REAL(std::ceil(a))},
    {Op::Trunc, "trunc", 1, Takes::Floats, false, true, 4, REAL(std::trunc(a))},
    {Op::Round, "round", 1, Takes::Floats, false, true, 4, REAL(std::nearbyint(a))},
    {Op::SignBit, "sign_bit", 1, Takes::Numbers, true, false, 1, REAL(std::signbit(a)), INTEGER(a < 0)},
    MATH(Exp, exp, 6),
    MATH(Exp2, exp2, 4),
    MATH(Expm1, expm1, 20),
    MATH(Log, log, 12),
    MATH(Log2, log2, 12),
    MATH(Log10, log10, 12),
    MATH(Log1p, log1p, 20),
    MATH(Sqrt, sqrt, 6),
    {Op::Rsqrt, "rsqrt", 1, Takes::Floats, false, false, 4, REAL(1 / std::sqrt(a))},
    {Op::Reciprocal, "reciprocal", 1, Takes::Floats, false, false, 4, REAL(1 / a)},
    {Op::Sigmoid, "sigmoid", 1, Takes::Floats, false, false, 10, REAL(1 / (1 + std::exp(-a)))},
    MATH(Sin, sin, 24),
    MATH(Cos, cos, 24),
    MATH(Tan, tan, 30),
    MATH(Asin, asin, 24),
    MATH(Acos, acos, 24),
    MATH(Atan, atan, 24),
    MATH(Sinh, sinh, 24),
    MATH(Cosh, cosh, 20),
    MATH(Tanh, tanh, 12),
    MATH(Asinh, asinh, 40),
    MATH(Acosh, acosh, 40),
    MATH(Atanh, atanh, 30),
    MATH(Erf, erf, 20),
    MATH(Erfc, erfc, 40),
    MATH(Lgamma, lgamma, 80),
    {Op::QuickExp2, "quick_exp2", 1, Takes::Floats, false, false, 2, REAL(std::exp2(a))},
    {Op::AndOr, "and_or", 3, Takes::Bits, false, false, 1},
};

#undef REAL
#undef INTEGER
#undef MATH
#undef COMPARISON

constexpr std::string_view kValue[] = {"value"};
constexpr std::string_view kValueAndIndex[] = {"value", "index"};
constexpr std::string_view kSoftmaxFields[] = {"max", "sum"};
constexpr std::string_view kMomentsFields[] = {"mean", "m2", "count"};
constexpr ReducerInfo kReducers[] = {
    {"sum", kValue, false},
    {"prod", kValue, false},
    {"max", kValue, false},
    {"min", kValue, false},
    {"argmax", kValueAndIndex, false},
    {"argmin", kValueAndIndex, false},
    {"softmax", kSoftmaxFields, true},
    {"moments", kMomentsFields, true},
    {"nanmin", kValue, true},
};

/// A float becomes an integer as it does on the GPU: saturating, with NaN as 0, and through 32 bits for small signed
/// types.
int64_t real_to_integer(double value, DType to) {
  if (to == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return to == DType::I64 ? lowest_integer(to) : 0;  // as on the GPU
  const DType through = to == DType::U8 || to == DType::I64 ? DType::I64 : DType::I32;
  if (value >= static_cast<double>(highest_integer(through))) return wrap_to(to, highest_integer(through));
  return wrap_to(to, static_cast<int64_t>(std::max(value, static_cast<double>(lowest_integer(through)))));
}

Scalar convert_scalar(Op op, DType from, DType to, Scalar x) {
  if (op == Op::Bitcast) {
    uint64_t bits = 0;
    is_float(from) ? write_real(from, &bits, 0, x.real) : write_integer(from, &bits, 0, x.integer);
    return is_float(to) ? Scalar{read_real(to, &bits, 0)} : Scalar{0, read_integer(to, &bits, 0)};
  }
  if (!is_float(to)) return {0, is_float(from) ? real_to_integer(round_to(from, x.real), to) : wrap_to(to, x.integer)};
  const double value = is_float(from) ? x.real : static_cast<double>(x.integer);
  return {op == Op::RoundTo ? round_to(to, value) : value};
}

}  // namespace

const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }

std::optional<Op> op_named(std::string_view name) {
  const auto* row = std::ranges::find(kOps, name, &OpInfo::name);
  return row == std::end(kOps) ? std::nullopt : std::optional(row->op);
}

DType result_type(Op op, std::span<const DType> operands, DType target) {
  const OpInfo& row = info(op);
  if (std::ssize(operands) != row.arity) fail("{} takes {} operands, not {}", row.name, row.arity, operands.size());
  if (op == Op::Where && operands[0] != DType::Bool) {
    fail("the condition of where is {}; it must be bool", name_of(operands[0]));
  }
  const DType type = operands.back();
  for (const DType other : operands.subspan(op == Op::Where ? 1 : 0)) {
    if (other != type) fail("the operands of {} are {} and {}; cast one", row.name, name_of(other), name_of(type));
  }
  if ((row.takes == Takes::Numbers && type == DType::Bool) || (row.takes == Takes::Floats && !is_float(type)) ||
      (row.takes == Takes::Bits && is_float(type))) {
    fail("{} does not take {}", row.name, name_of(type));
  }
  if (op == Op::Bitcast && (size_of(type) != size_of(target) || target == DType::Bool)) {
    fail("bitcast needs number types of one size, not {} and {}", name_of(type), name_of(target));
  }
  return converts(op) ? target : row.gives_bool ? DType::Bool : type;
}

Scalar apply(Op op, DType from, DType to, std::span<const Scalar> operands) {
  if (converts(op)) return convert_scalar(op, from, to, operands[0]);
  if (op == Op::Where) return operands[operands[0].integer != 0 ? 1 : 2];
  if (op == Op::AndOr) return {0, (operands[0].integer & operands[1].integer) | operands[2].integer};
  const OpInfo& row = info(op);
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (op == Op::Not && from == DType::Bool) return {0, 1 - a.integer};
  if (!is_float(from)) return {0, wrap_to(to, row.integer(a.integer, b.integer))};
  const double value = row.jumps ? row.real(round_to(from, a.real), round_to(from, b.real)) : row.real(a.real, b.real);
  return row.gives_bool ? Scalar{0, value != 0 ? 1 : 0} : Scalar{value};
}

const ReducerInfo& info(Reducer reducer) { return kReducers[static_cast<size_t>(reducer)]; }

std::optional<Reducer> reducer_named(std::string_view name) {
  const auto* row = std::ranges::find(kReducers, name, &ReducerInfo::name);
  return row == std::end(kReducers) ? std::nullopt : std::optional(static_cast<Reducer>(row - kReducers));
}

DType field_type(Reducer reducer, int field, DType element) {
  const ReducerInfo& row = info(reducer);
  if (field < 0 || field >= std::ssize(row.fields)) fail("{} has no field {}", row.name, field);
  if (row.floats_only && !is_float(element)) fail("{} does not take {}", row.name, name_of(element));
  return finds_index(reducer) && field == 1 ? DType::I64 : element;
}

}  // namespace warpsmith
