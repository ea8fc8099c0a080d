#include <numbers>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

constexpr double kRootHalf = 1 / std::numbers::sqrt2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;
constexpr double kTanhIsOne = 20;  // from here on, in float64 too

Tensor gelu_tanh_argument(const Tensor& x) { return x * (x * x * (kRootTwoOverPi * kGeluCubic) + kRootTwoOverPi); }

Tensor gelu(const Call& c) {
  const Tensor x = c.wide("self");
  return x * 0.5 * (1 + (c.text("approximate") == "tanh" ? tanh(gelu_tanh_argument(x)) : map(Op::Erf, x * kRootHalf)));
}

Tensor gelu_backward(const Call& c) {
  const Tensor x = c.wide("self");
  if (c.text("approximate") == "tanh") {
    const Tensor t = tanh(gelu_tanh_argument(x));
    const Tensor slope = x * x * (3 * kRootTwoOverPi * kGeluCubic) + kRootTwoOverPi;
    return c.wide("grad_output") * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * slope);
  }
  const Tensor density = exp(x * x * -0.5) * (kRootTwoOverPi / 2);
  return c.wide("grad_output") * (0.5 * (1 + map(Op::Erf, x * kRootHalf)) + x * density);
}

/// Callers keep `x` from overflowing even where they drop the result, or the derivative would be zero times infinity.
Tensor soft_plus(const Tensor& x) { return map(Op::Log1p, exp(x)); }

/// One choice serves both terms, so that the slope at 0 is that of one side. abs and minimum would each give 0.
Results log_sigmoid(const Call& c) {
  const Tensor x = c.wide("self");
  const Tensor small = exp(where(x < 0, x, -x));
  return {where(x < 0, x, 0) - map(Op::Log1p, small), small};
}

Tensor hard_sigmoid(const Tensor& x) { return minimum(maximum(x + 3, 0), 6) * (1.0 / 6); }

Tensor exponential_unit(const Tensor& x, double alpha, double scale, double input_scale) {
  return where(x > 0, scaled(x, scale), scaled(map(Op::Expm1, scaled(where(x > 0, 0, x), input_scale)), alpha * scale));
}

}  // namespace

void add_activations(Table& table) {
  table.add("relu", [](const Call& c) { return maximum(c["self"], 0); });
  table.add("gelu", gelu);
  table.add("silu", [](const Call& c) { return c.wide("self") * sigmoid(c.wide("self")); });
  table.add("mish",
            [](const Call& c) { return c.wide("self") * tanh(soft_plus(minimum(c.wide("self"), kTanhIsOne))); });
  table.add("log_sigmoid_forward", log_sigmoid);
  table.add("hardsigmoid", [](const Call& c) { return hard_sigmoid(c.wide("self")); });
  table.add("hardswish", [](const Call& c) { return c.wide("self") * hard_sigmoid(c.wide("self")); });
  table.add("hardtanh", [](const Call& c) {
    // A negative bound must not wrap round in an unsigned type.
    const bool below_range = c.dtype() == DType::U8 && c.real("min_val") < 0;
    const Tensor raised = below_range ? c["self"] : maximum(c["self"], c.exactly("min_val", c.dtype()));
    return minimum(raised, c.exactly("max_val", c.dtype()));
  });
  table.add("leaky_relu", [](const Call& c) {
    const Tensor x = c.wide("self");
    return where(x > 0, x, x * c.real("negative_slope"));
  });
  table.add("elu", [](const Call& c) {
    return exponential_unit(c.wide("self"), c.real("alpha"), c.real("scale"), c.real("input_scale"));
  });
  table.add("celu",
            [](const Call& c) { return exponential_unit(c.wide("self"), c.real("alpha"), 1, 1 / c.real("alpha")); });
  table.add("softplus", [](const Call& c) {
    const Tensor x = c.wide("self");
    const Tensor steep = scaled(x, c.real("beta"));
    const Tensor is_linear = steep > c.real("threshold");
    return where(is_linear, x, scaled(soft_plus(where(is_linear, 0, steep)), 1 / c.real("beta")));
  });
  table.add("threshold", [](const Call& c) {
    return where(c["self"] <= c.exactly("threshold", c.dtype()), c.exactly("value", c.dtype()), c["self"]);
  });

  table.add("gelu_backward", gelu_backward);
  table.add("threshold_backward", [](const Call& c) {
    return where(c.promoted("self") <= c.exactly("threshold", c.dtype()), 0, c.promoted("grad_output"));
  });
  table.add("silu_backward", [](const Call& c) {
    const Tensor gate = sigmoid(c.wide("self"));
    return c.wide("grad_output") * gate * (1 + c.wide("self") * (1 - gate));
  });
  table.add("sigmoid_backward",
            [](const Call& c) { return c.wide("grad_output") * (1 - c.wide("output")) * c.wide("output"); });
  table.add("tanh_backward",
            [](const Call& c) { return c.wide("grad_output") * (1 - c.wide("output") * c.wide("output")); });
  table.add("native_dropout_backward",
            [](const Call& c) { return scaled(c.wide("grad_output") * c.wide("mask"), c.real("scale")); });
}

}  // namespace warpsmith::aten
