// Floating-point arithmetic. An approximate instruction gives the rounded exact result, which is within its error.
#include <cmath>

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
      return decode_float(op.ftz ? flush_subnormal(bits >> shift, element) : bits >> shift, element);
    };
    double exact = function(op, value(in.a), value(in.b), value(in.c));
    if (op.saturate) exact = saturated(exact);
    if ((op.mode & kRelu) && exact <= 0) exact = 0;
    result |= (op.ftz ? encode_flushing(exact, element, op.rounding) : encode_float(exact, element, op.rounding))
              << shift;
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

Handler fast_f32(Arithmetic operation) {
  switch (operation) {
    case Arithmetic::Add:
      return lanewise([](float a, float b) { return a + b; });
    case Arithmetic::Subtract:
      return lanewise([](float a, float b) { return a - b; });
    case Arithmetic::Multiply:
      return lanewise([](float a, float b) { return a * b; });
    case Arithmetic::MultiplyAdd:
      return fma_f32;
    case Arithmetic::Divide:
      return lanewise([](float a, float b) { return a / b; });
    case Arithmetic::Minimum:
      return lanewise([](float a, float b) { return (b != b) | ((a == a) & (order_key(a) < order_key(b))) ? a : b; });
    case Arithmetic::Maximum:
      return lanewise([](float a, float b) { return (b != b) | ((a == a) & (order_key(a) > order_key(b))) ? a : b; });
    case Arithmetic::Absolute:
      return lanewise([](float a) { return std::fabs(a); });
    default:
      return lanewise([](float a) { return -a; });
  }
}

ScalarFunction general(Arithmetic operation) {
  switch (operation) {
    case Arithmetic::Add:
      return real([](const Op&, double a, double b, double) { return a + b; });
    case Arithmetic::Subtract:
      return real([](const Op&, double a, double b, double) { return a - b; });
    case Arithmetic::Multiply:
      return real([](const Op&, double a, double b, double) { return a * b; });
    case Arithmetic::MultiplyAdd:
      return [](const Op& op, const Values& in) { return map_elements(op, in, fused_multiply_add); };
    case Arithmetic::Divide:
      return real([](const Op&, double a, double b, double) { return a / b; });
    case Arithmetic::Minimum:
      return [](const Op& op, const Values& in) { return map_elements(op, in, extremum<false>); };
    case Arithmetic::Maximum:
      return [](const Op& op, const Values& in) { return map_elements(op, in, extremum<true>); };
    case Arithmetic::Absolute:
      return real([](const Op&, double a, double, double) { return std::fabs(a); });
    default:
      return real([](const Op&, double a, double, double) { return -a; });
  }
}

Type take_float_type(Decoder& d) {
  d.op.ftz = d.take("ftz");
  return d.op.type = d.type({Type::F16, Type::F16x2, Type::BF16, Type::BF16x2, Type::F32, Type::F64});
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
void decode_function(Decoder& d) {
  bool approximate = d.take("approx");
  if (!approximate) d.rounding();
  Type type = take_float_type(d);
  d.bind(type, {type});
  if (type == Type::F64 && d.op.ftz) {
    // These see and give only the upper word.
    return d.emit(+[](const Op& op, const Values& in) -> uint64_t {
      constexpr uint64_t kUpper = ~uint64_t{0} << 32;
      uint64_t bits = real_of_one<Function>()(op, {in.a & kUpper});
      return std::isnan(std::bit_cast<double>(bits)) ? uint64_t{kCanonicalNan} << 32 : bits & kUpper;
    });
  }
  d.emit(real_of_one<Function>());
}

void decode_ex2(Decoder& d) {
  if (d.peek_type() != Type::F32) return decode_function<binary_power>(d);
  d.require({"approx"});
  d.bind(take_float_type(d), {Type::F32});
  d.emit(d.op.ftz ? lanewise([](float a) { return flushed(std::exp2(a)); })
                  : lanewise([](float a) { return std::exp2(a); }));
}

void decode_testp(Decoder& d) {
  d.op.mode = d.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  d.op.type = d.type({Type::F32, Type::F64});
  d.bind(Type::Pred, {d.op.type});
  d.emit(+[](const Op& op, const Values& in) -> uint64_t {
    double value = decode_float(in.a, op.type);
    bool subnormal = value != 0 && decode_float(flush_subnormal(in.a, op.type), op.type) == 0;
    bool finite = std::isfinite(value);
    bool answers[] = {finite,   std::isinf(value), !std::isnan(value), std::isnan(value), finite && !subnormal,
                      subnormal};
    return predicate_of(answers[op.mode]);
  });
}

void decode_copysign(Decoder& d) {
  Type type = d.type({Type::F32, Type::F64});
  d.bind(type, {type, type});
  if (type == Type::F32) return d.emit(lanewise([](uint32_t a, uint32_t b) { return (a & 1U << 31) | (b << 1 >> 1); }));
  d.emit(lanewise([](double a, double b) { return std::copysign(b, a); }));
}

}  // namespace

void decode_float_arithmetic(Decoder& d, Arithmetic operation) {
  Type type = take_float_type(d);
  d.rounding();
  d.op.saturate = d.take("sat");
  if (operation == Arithmetic::MultiplyAdd) {
    if (d.take("relu")) d.op.mode |= kRelu;
    d.bind(type, {type, type, type});
  } else if (operation == Arithmetic::Absolute || operation == Arithmetic::Negate) {
    d.bind(type, {type});
  } else {
    d.bind(type, {type, type});
  }
  if (operation == Arithmetic::Minimum || operation == Arithmetic::Maximum) {
    if (d.operand_count() == 4) d.unsupported("three inputs");
    if (d.take("NaN")) d.op.mode |= kKeepsNan;
    if (d.take("xorsign") && d.take("abs")) d.op.mode |= kXorSign;
  }
  if (operation == Arithmetic::Divide && d.pick({"approx", "full"}) == 0) {
    // It multiplies by a reciprocal that is flushed to zero.
    return d.emit(real([](const Op&, double a, double b, double) {
      return std::fabs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
    }));
  }
  if (type == Type::F32 && !d.op.ftz && !d.op.saturate && d.op.mode == 0) {
    if (d.op.rounding == Rounding::Nearest) return d.emit(fast_f32(operation));
    if (operation == Arithmetic::MultiplyAdd) return d.emit(fma_f32_directed);
  }
  d.emit(general(operation));
}

InstructionTable float_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"fma", [](Decoder& d) { decode_float_arithmetic(d, Arithmetic::MultiplyAdd); }},
      {"rcp", decode_function<reciprocal>},
      {"sqrt", decode_function<square_root>},
      {"rsqrt", decode_function<reciprocal_root>},
      {"sin", decode_function<sine>},
      {"cos", decode_function<cosine>},
      {"lg2", decode_function<binary_log>},
      {"ex2", decode_ex2},
      {"tanh", decode_function<hyperbolic_tangent>},
      {"testp", decode_testp},
      {"copysign", decode_copysign},
  };
  return kTable;
}

}  // namespace warpsmith::sim
