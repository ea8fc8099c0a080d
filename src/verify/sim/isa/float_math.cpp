// Floating-point arithmetic. An approximate instruction gives the rounded exact result, which is within its error.
#include <cmath>
#include <functional>

#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kRelu = 1;
constexpr uint32_t kKeepsNan = 2;
constexpr uint32_t kXorSign = 4;

using RealFunction = double (*)(const Op& op, double a, double b, double c);

/// Computes in double, which holds enough bits that rounding again to a narrower type changes nothing.
uint64_t map_elements(const Op& op, const Values& in, RealFunction function) {
  Type element = element_of(op.type);
  uint64_t result = 0;
  for (int shift = 0; shift < bits_of(op.type); shift += bits_of(element)) {
    auto value = [&](uint64_t bits) {
      return float_value(op.ftz ? flush_subnormal(bits >> shift, element) : bits >> shift, element);
    };
    double exact = function(op, value(in.a), value(in.b), value(in.c));
    if (op.saturate) exact = saturated(exact);
    if ((op.mode & kRelu) && exact <= 0) exact = 0;
    result |= (op.ftz ? flushed_bits(exact, element, op.rounding) : float_bits(exact, element, op.rounding)) << shift;
  }
  return result;
}

template <class F>
ScalarFunction real(F) {
  return [](const Op& op, const Values& in) { return map_elements(op, in, F{}); };
}

template <double (*Function)(double)>
ScalarFunction real_of_one() {
  return real([](const Op&, double a, double, double) { return Function(a); });
}

double fused_multiply_add(const Op& op, double a, double b, double c) {
  if (op.type == Type::F64 || op.rounding != Rounding::Nearest) return std::fma(a, b, c);
  // The product is exact. Rounding the sum to odd keeps a lost remainder visible to the final rounding.
  double product = a * b;
  double sum = product + c;
  double from_c = sum - product;
  double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1)) return sum;
  return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

template <bool kLargest>
double extremum(const Op& op, double a, double b, double) {
  if ((op.mode & kKeepsNan) && (std::isnan(a) || std::isnan(b))) return NAN;
  auto choose = kLargest ? float_maximum : float_minimum;
  if (!(op.mode & kXorSign)) return choose(a, b);
  return std::copysign(choose(std::fabs(a), std::fabs(b)), std::signbit(a) != std::signbit(b) ? -1 : 1);
}

#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("fma", "default")]]
#endif
void fma_rows(Row& result, const Row& a, const Row& b, const Row& c) {
  Row sum;
  for (int lane = 0; lane < kLanes; ++lane)
    sum[lane] =
        canonical_bits(std::fma(lane_value<float>(&a, lane), lane_value<float>(&b, lane), lane_value<float>(&c, lane)));
  result = sum;
}

void fma_f32(Warp& warp, const Op& op, Mask lanes) {
  Row sum;
  fma_rows(sum, warp.rows[op.r[1]], warp.rows[op.r[2]], warp.rows[op.r[3]]);
  write_lanes(warp.rows[op.r[0]], sum, lanes);
}

void fma_f32_directed(Warp& warp, const Op& op, Mask lanes) {
  HostRounding rounding(op.rounding);
  fma_f32(warp, op, lanes);
}

float flushed(float value) { return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value; }

/// Maps floats to integers in the same order, with -0 below +0.
int32_t order_key(float value) {
  auto bits = std::bit_cast<int32_t>(value);
  return bits ^ (bits >> 31 & INT32_MAX);
}

/// An operation for plain float32, and for every other type and modifier.
struct FloatForms {
  Handler fast;
  ScalarFunction general;
};

template <class F>
FloatForms binary_forms() {
  return {lanewise([](float a, float b) { return F{}(a, b); }),
          real([](const Op&, double a, double b, double) { return F{}(a, b); })};
}

template <class Beats>
FloatForms extremum_forms() {
  return {
      lanewise([](float a, float b) { return (b != b) | ((a == a) & Beats{}(order_key(a), order_key(b))) ? a : b; }),
      [](const Op& op, const Values& in) { return map_elements(op, in, extremum<Beats{}(1, 0)>); }};
}

/// In the order of Arithmetic.
const std::array<FloatForms, 9> kFloatForms = {{
    binary_forms<std::plus<>>(),
    binary_forms<std::minus<>>(),
    binary_forms<std::multiplies<>>(),
    {fma_f32, [](const Op& op, const Values& in) { return map_elements(op, in, fused_multiply_add); }},
    binary_forms<std::divides<>>(),
    extremum_forms<std::less<>>(),
    extremum_forms<std::greater<>>(),
    {lanewise([](float a) { return std::fabs(a); }),
     real([](const Op&, double a, double, double) { return std::fabs(a); })},
    {lanewise([](float a) { return -a; }), real([](const Op&, double a, double, double) { return -a; })},
}};

Type take_float_type(Translator& t) {
  t.op.ftz = t.take("ftz");
  return t.op.type = t.type({Type::F16, Type::F16x2, Type::BF16, Type::BF16x2, Type::F32, Type::F64});
}

double reciprocal(double a) { return 1 / a; }
double square_root(double a) { return std::sqrt(a); }
double reciprocal_root(double a) { return 1 / std::sqrt(a); }
double sine(double a) { return std::sin(a); }
double cosine(double a) { return std::cos(a); }
double binary_log(double a) { return std::log2(a); }
double binary_power(double a) { return std::exp2(a); }
double hyperbolic_tangent(double a) { return std::tanh(a); }

template <double (*Function)(double)>
void translate_function(Translator& t) {
  bool approximate = t.take("approx");
  if (!approximate) t.rounding();
  Type type = take_float_type(t);
  t.bind(type, {type});
  if (type == Type::F64 && t.op.ftz) {
    // These see and give only the upper word.
    return t.emit(+[](const Op& op, const Values& in) -> uint64_t {
      constexpr uint64_t kUpper = ~uint64_t{0} << 32;
      uint64_t bits = real_of_one<Function>()(op, {in.a & kUpper});
      return std::isnan(std::bit_cast<double>(bits)) ? uint64_t{kCanonicalNan} << 32 : bits & kUpper;
    });
  }
  t.emit(real_of_one<Function>());
}

void translate_ex2(Translator& t) {
  if (t.peek_type() != Type::F32) return translate_function<binary_power>(t);
  t.require({"approx"});
  t.bind(take_float_type(t), {Type::F32});
  t.emit(t.op.ftz ? lanewise([](float a) { return flushed(std::exp2(a)); })
                  : lanewise([](float a) { return std::exp2(a); }));
}

void translate_testp(Translator& t) {
  t.op.mode = t.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  t.op.type = t.type({Type::F32, Type::F64});
  t.bind(Type::Pred, {t.op.type});
  t.emit(+[](const Op& op, const Values& in) -> uint64_t {
    double value = float_value(in.a, op.type);
    bool subnormal = value != 0 && float_value(flush_subnormal(in.a, op.type), op.type) == 0;
    bool finite = std::isfinite(value);
    bool answers[] = {finite,   std::isinf(value), !std::isnan(value), std::isnan(value), finite && !subnormal,
                      subnormal};
    return predicate_of(answers[op.mode]);
  });
}

void translate_copysign(Translator& t) {
  Type type = t.type({Type::F32, Type::F64});
  t.bind(type, {type, type});
  if (type == Type::F32) return t.emit(lanewise([](uint32_t a, uint32_t b) { return (a & 1U << 31) | (b << 1 >> 1); }));
  t.emit(lanewise([](double a, double b) { return std::copysign(b, a); }));
}

}  // namespace

void translate_float_arithmetic(Translator& t, Arithmetic operation) {
  Type type = take_float_type(t);
  t.rounding();
  t.op.saturate = t.take("sat");
  if (operation == Arithmetic::MultiplyAdd) {
    if (t.take("relu")) t.op.mode |= kRelu;
    t.bind(type, {type, type, type});
  } else if (operation == Arithmetic::Absolute || operation == Arithmetic::Negate) {
    t.bind(type, {type});
  } else {
    t.bind(type, {type, type});
  }
  if (operation == Arithmetic::Minimum || operation == Arithmetic::Maximum) {
    if (t.operand_count() == 4) t.unsupported("three inputs");
    if (t.take("NaN")) t.op.mode |= kKeepsNan;
    if (t.take("xorsign") && t.take("abs")) t.op.mode |= kXorSign;
  }
  if (operation == Arithmetic::Divide && t.pick({"approx", "full"}) == 0) {
    // It multiplies by a reciprocal that is flushed to zero.
    return t.emit(real([](const Op&, double a, double b, double) {
      return std::fabs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
    }));
  }
  const FloatForms& forms = kFloatForms.at(static_cast<size_t>(operation));
  if (type == Type::F32 && !t.op.ftz && !t.op.saturate && t.op.mode == 0) {
    if (t.op.rounding == Rounding::Nearest) return t.emit(forms.fast);
    if (operation == Arithmetic::MultiplyAdd) return t.emit(fma_f32_directed);
  }
  t.emit(forms.general);
}

InstructionTable float_instructions() {
  return {
      {"fma", [](Translator& t) { translate_float_arithmetic(t, Arithmetic::MultiplyAdd); }},
      {"rcp", translate_function<reciprocal>},
      {"sqrt", translate_function<square_root>},
      {"rsqrt", translate_function<reciprocal_root>},
      {"sin", translate_function<sine>},
      {"cos", translate_function<cosine>},
      {"lg2", translate_function<binary_log>},
      {"ex2", translate_ex2},
      {"tanh", translate_function<hyperbolic_tangent>},
      {"testp", translate_testp},
      {"copysign", translate_copysign},
  };
}

}  // namespace warpsmith::sim
