#include <algorithm>
#include <array>
#include <cmath>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

struct DirectRow {
  std::string_view names;
  Op op;
};

// clang-format off
constexpr DirectRow kUnary[] = {
    {"neg", Op::Neg}, {"bitwise_not", Op::Not}, {"exp", Op::Exp}, {"exp2", Op::Exp2}, {"expm1", Op::Expm1},
    {"log", Op::Log}, {"log2", Op::Log2}, {"log10", Op::Log10}, {"log1p", Op::Log1p}, {"sqrt", Op::Sqrt},
    {"rsqrt", Op::Rsqrt}, {"reciprocal", Op::Reciprocal}, {"sigmoid", Op::Sigmoid}, {"sin", Op::Sin}, {"cos", Op::Cos},
    {"tan", Op::Tan}, {"asin", Op::Asin}, {"acos", Op::Acos}, {"atan", Op::Atan}, {"sinh", Op::Sinh},
    {"cosh", Op::Cosh}, {"tanh", Op::Tanh}, {"asinh", Op::Asinh}, {"acosh", Op::Acosh}, {"atanh", Op::Atanh},
    {"erf", Op::Erf}, {"erfc", Op::Erfc}, {"lgamma", Op::Lgamma},
};
constexpr DirectRow kRounding[] = {{"floor", Op::Floor}, {"ceil", Op::Ceil}, {"trunc", Op::Trunc}};
constexpr DirectRow kBinary[] = {
    {"maximum", Op::Maximum}, {"minimum", Op::Minimum},
    {"atan2", Op::Atan2}, {"hypot", Op::Hypot}, {"copysign", Op::CopySign}, {"bitwise_and", Op::And},
    {"bitwise_or", Op::Or}, {"bitwise_xor", Op::Xor}, {"bitwise_left_shift __lshift__", Op::ShiftLeft},
    {"bitwise_right_shift __rshift__", Op::ShiftRight}, {"logical_and", Op::And}, {"logical_or", Op::Or},
    {"logical_xor", Op::Xor},
};
constexpr DirectRow kRemainders[] = {{"remainder", Op::Remainder}, {"fmod", Op::Fmod}};
// clang-format on

Rule comparison(Op op, std::string_view left, std::string_view right) {
  return [=](const Call& c) {
    const DType dtype = c.common_type(left, right);
    return map(op, c.exactly(left, dtype), c.exactly(right, dtype));
  };
}

/// Or a tensor of no axes that takes no part in promotion.
bool is_number(const Call& c, std::string_view name) {
  return !c.is_tensor(name) || (c[name].rank() == 0 && c[name].dtype() != c.dtype());
}

/// An operand of arithmetic. Eager mode keeps a number in float32 beside 16-bit tensors. One that is only known at run
/// time makes the whole step wide, or whatever rounds each 16-bit step would round the number too.
Tensor operand(const Call& c, std::string_view name) {
  const auto is_wide_number = [&](std::string_view each) {
    return c.has(each) && !c.is_fixed(each) && is_number(c, each);
  };
  const bool widens = is_half(c.dtype()) && std::ranges::any_of(std::array{"self", "other", "alpha"}, is_wide_number);
  return widens ? c.wide(name) : c.promoted(name);
}

Tensor times_alpha(const Call& c, std::string_view name) {
  return c.is_fixed("alpha") && c.real_or("alpha", 1) == 1 ? operand(c, name) : operand(c, name) * operand(c, "alpha");
}

/// Beside a 16-bit tensor, eager mode keeps a divisor that is a number in float32, though not a dividend.
Tensor divide_and_round(const Call& c, Op op) {
  if (is_half(c.dtype()) && is_number(c, "other")) return map(op, c.promoted("self").wide(), c.wide("other"));
  return map(op, c.promoted("self"), c.promoted("other"));
}

Tensor divide(const Call& c) {
  if (c.has("rounding_mode"))
    return divide_and_round(c, c.text("rounding_mode") == "floor" ? Op::FloorDiv : Op::TruncDiv);
  const Tensor x = operand(c, "self");
  // The reciprocal's own error is far below a 16-bit result's.
  if (is_half(x.dtype()) && c.is_fixed("other")) return x * (1 / c.real("other"));
  return x / operand(c, "other");
}

Tensor raise_to_power(const Call& c) {
  if (!c.is_fixed("exponent") || c.dtype() == DType::Bool) {
    return map(Op::Pow, c.promoted("self"), c.promoted("exponent"));
  }
  return power(c.promoted("self"), c.real("exponent"));
}

/// 2 to an int64 power within float64's normal range.
Tensor power_of_two(const Tensor& exponent) {
  return map(Op::ShiftLeft, exponent + 1023, 52).convert(Op::Bitcast, DType::F64);
}

/// With an integer exponent the result may be in range although the power of two is not.
Tensor load_exponent(const Call& c) {
  if (!is_float(c["self"].dtype()) || is_float(c["other"].dtype())) {
    const Tensor exponent = c.promoted("other");
    return c.promoted("self") * map(Op::Exp2, exponent).convert(Op::RoundTo, c.dtype());
  }
  Tensor rest = c.as("other", DType::I32).to(DType::I64);
  std::vector<Tensor> factors;
  while (std::ssize(factors) < (c.dtype() == DType::F64 ? 3 : 1)) {
    const Tensor step = minimum(maximum(rest, -1022), 1022);
    factors.push_back(power_of_two(step));
    rest = rest - step;
  }
  // The largest step comes last, so that a subnormal result is rounded once.
  Tensor x = c.as("self", DType::F64);
  for (auto factor = factors.rbegin(); factor != factors.rend(); ++factor) x = x * *factor;
  return x;
}

Tensor round_decimals(const Call& c) {
  if (!is_float(c.dtype())) return c["self"];
  const double decimals = c.real_or("decimals", 0);
  if (decimals == 0) return map(Op::Round, c["self"]);
  const double scale = std::pow(10.0, std::abs(decimals));
  const Tensor x = c.wide("self");
  return decimals > 0 ? map(Op::Round, x * scale) / scale : map(Op::Round, x / scale) * scale;
}

Tensor clamp_between(const Call& c) {
  Tensor x = c.promoted("self");
  if (c.has("min")) x = maximum(x, c.exactly("min", x.dtype()));
  if (c.has("max")) x = minimum(x, c.exactly("max", x.dtype()));
  return x;
}

Tensor is_nan(const Tensor& x) { return differs(x, x); }

Tensor is_infinite(const Tensor& x) {
  return is_float(x.dtype()) ? equals(abs(x), INFINITY) : constant(x.graph(), DType::Bool, 0);
}

Rule ignoring_nan(Op op) {
  return [=](const Call& c) {
    const Tensor a = c.promoted("self");
    const Tensor b = c.promoted("other");
    return where(is_nan(a), b, where(is_nan(b), a, map(op, a, b)));
  };
}

Tensor interpolate(const Call& c) {
  const Tensor start = c.wide("self");
  const Tensor end = c.wide("end");
  const Tensor weight = c.wide("weight");
  // Working from the nearer end makes both ends exact.
  return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight));
}

Tensor convert_type(const Call& c, std::string_view name) {
  const Tensor x = c.saturated(c[name], c.dtype());
  const bool widens = x.dtype() == c.dtype() || (is_float(x.dtype()) && size_of(c.dtype()) > size_of(x.dtype()));
  if ((c.decomposed() && !is_fp8(c.dtype())) || widens || !is_float(c.dtype())) return x.to(c.dtype());
  return x.convert(Op::RoundTo, c.dtype());
}

void add_arithmetic(Table& table) {
  for (const auto& [names, op] : kUnary) {
    table.add(names, [op = op](const Call& c) { return map(op, c.promoted("self")); });
  }
  for (const auto& [names, op] : kRounding) {
    table.add(names, [op = op](const Call& c) { return is_float(c.dtype()) ? map(op, c["self"]) : c["self"]; });
  }
  for (const auto& [names, op] : kBinary) {
    table.add(names, [op = op](const Call& c) { return map(op, c.promoted("self"), c.promoted("other")); });
  }
  for (const auto& [names, op] : kRemainders) {
    table.add(names, [op = op](const Call& c) {
      return map(op, c.exactly("self", c.dtype()), c.exactly("other", c.dtype()));
    });
  }
  table.add("add", [](const Call& c) { return operand(c, "self") + times_alpha(c, "other"); });
  table.add("sub", [](const Call& c) { return operand(c, "self") - times_alpha(c, "other"); });
  table.add("rsub", [](const Call& c) { return operand(c, "other") - times_alpha(c, "self"); });
  table.add("mul", [](const Call& c) { return operand(c, "self") * operand(c, "other"); });
  table.add("div", divide);
  table.add("floor_divide", [](const Call& c) { return divide_and_round(c, Op::FloorDiv); });
  table.add("pow", raise_to_power);
  table.add("ldexp", load_exponent);
  table.add("round", round_decimals);
  table.add("abs", [](const Call& c) { return c.dtype() == DType::Bool ? c["self"] : abs(c["self"]); });
  table.add("sign sgn", [](const Call& c) {
    const Tensor x = c["self"];
    return x.dtype() == DType::Bool ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
  });
  table.add("clamp_min clamp_max", clamp_between);
  table.add("clamp", [](const Call& c) {
    const std::string_view bound = c.has("min") ? "min" : "max";
    const bool idle = c.has("min") != c.has("max") && c.is_fixed(bound) && std::isnan(c.real(bound));
    return idle && c.operation().release.clamp_ignores_nan ? c.promoted("self") : clamp_between(c);
  });
  table.add("fmax", ignoring_nan(Op::Maximum));
  table.add("fmin", ignoring_nan(Op::Minimum));
  table.add("lerp", interpolate);
  table.add("addcmul",
            [](const Call& c) { return c.wide("self") + c.wide("value") * c.wide("tensor1") * c.wide("tensor2"); });
  table.add("addcdiv",
            [](const Call& c) { return c.wide("self") + c.wide("value") * (c.wide("tensor1") / c.wide("tensor2")); });
  table.add("xlogy", [](const Call& c) {
    const Tensor x = c.wide("self");
    const Tensor y = c.wide("other");
    return where(equals(x, 0) & equals(y, y), 0, x * log(y));
  });
}

void add_logic(Table& table) {
  table.add("eq", comparison(Op::Equal, "self", "other"));
  table.add("ne", comparison(Op::NotEqual, "self", "other"));
  table.add("lt", comparison(Op::Less, "self", "other"));
  table.add("le", comparison(Op::LessEqual, "self", "other"));
  table.add("gt", comparison(Op::Less, "other", "self"));
  table.add("ge", comparison(Op::LessEqual, "other", "self"));
  table.add("logical_not", [](const Call& c) { return !c.promoted("self"); });
  table.add("isnan", [](const Call& c) { return is_nan(c["self"]); });
  table.add("isinf", [](const Call& c) { return is_infinite(c["self"]); });
  table.add("signbit", [](const Call& c) {
    return map(Op::SignBit, c["self"].dtype() == DType::Bool ? c.as("self", DType::U8) : c["self"]);
  });
  table.add("where", [](const Call& c) {
    return where(c.as("condition", DType::Bool), c.exactly("self", c.dtype()), c.exactly("other", c.dtype()));
  });
  table.add("masked_fill",
            [](const Call& c) { return where(c.as("mask", DType::Bool), c.exactly("value", c.dtype()), c["self"]); });
}

}  // namespace

void add_elementwise(Table& table) {
  add_arithmetic(table);
  add_logic(table);
  table.add("_to_copy", [](const Call& c) { return convert_type(c, "self"); });
  table.add("prims.convert_element_type", [](const Call& c) {
    // The partitioner pins a value by converting it to its own type.
    const bool pins = c["a"].dtype() == c.dtype() && !c.decomposed();
    return pins ? c["a"].convert(Op::RoundTo, c.dtype()) : convert_type(c, "a");
  });
  table.add("copy", [](const Call& c) { return convert_type(c, "src").expand(c.shape()); });
}

}  // namespace warpsmith::aten
