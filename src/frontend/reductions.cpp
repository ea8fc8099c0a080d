#include <algorithm>
#include <cmath>

#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

Axes reduced_axes(const Call& c) { return c.axes("dim", c["self"].rank()); }

/// A product of some of the factors may leave float32's range although the whole does not.
Tensor terms_of(const Call& c, Reducer reducer) {
  const Tensor x = c.promoted("self");
  return reducer == Reducer::Prod && is_float(x.dtype()) ? x.to(DType::F64) : x.wide();
}

Rule accumulating(Reducer reducer) {
  return [=](const Call& c) { return terms_of(c, reducer).reduce(reducer, reduced_axes(c)); };
}

Tensor extreme_position(const Call& c, Reducer finder) { return c["self"].reduce(finder, reduced_axes(c), 1); }

/// max and min are three operators each: of two tensors, of all elements, and along an axis with the position.
Rule extreme(Op op, Reducer reducer, Reducer finder) {
  return [=](const Call& c) -> Results {
    if (c.has("other")) return map(op, c.promoted("self"), c.promoted("other"));
    const Tensor value = c["self"].reduce(reducer, reduced_axes(c));
    return c.wants(1) ? Results{value, extreme_position(c, finder)} : value;
  };
}

Rule quantifier(Reducer reducer) {
  return [=](const Call& c) {
    const Tensor truth = c.as("self", DType::Bool);
    if (truth.empty()) return truth.constant(reducer == Reducer::Min);
    return c.has("dim") && c.integers("dim").empty() ? truth : truth.reduce(reducer, reduced_axes(c));
  };
}

Rule spread_about_mean(bool root) {
  return [=](const Call& c) -> Results {
    const Tensor x = c.wide("self");
    const Axes axes = reduced_axes(c);
    const double correction = c.real_or("correction", c.real_or("unbiased", 1));
    const Index count = x.count(axes);
    const Tensor freedom = count.is_constant()
                               ? x.constant(std::max(0.0, static_cast<double>(count.constant()) - correction))
                               : maximum(iota(c.graph(), x.dtype(), {}, count) - correction, 0);
    const Tensor variance = x.reduce(Reducer::Moments, axes, 1) / freedom;
    return {root ? map(Op::Sqrt, variance) : variance, x.reduce(Reducer::Moments, axes, 0)};
  };
}

Tensor vector_norm(const Call& c) {
  const Tensor x = c.wide("self");
  const Axes axes = reduced_axes(c);
  const double order = c.real_or("ord", c.real_or("p", 2));
  if (order == 0) return differs(x, 0).to(x.dtype()).sum(axes);
  if (std::isinf(order)) return abs(x).reduce(order > 0 ? Reducer::Max : Reducer::Min, axes);
  return power(power(order == 2 ? x : abs(x), order).sum(axes), 1 / order);
}

Tensor log_softmax(const Call& c) {
  const Tensor x = c.wide("self");
  const Axes axes = reduced_axes(c);
  const SoftmaxFields row(x, axes);
  return x - row.max.spread(x.shape(), axes) - log(row.sum).spread(x.shape(), axes);
}

Tensor running(const Call& c, const Tensor& x, Reducer reducer, int field) {
  const Tensor line = x.rank() == 0 ? x.reshape({1}) : x;
  const Tensor operand = line.dtype() == DType::Bool ? line.to(DType::I32) : line;
  return {c.graph(), c.graph().scan(reducer, operand.id(), c.axis("dim", x.rank()), field)};
}

Rule running_total(Reducer reducer) {
  return [=](const Call& c) { return running(c, terms_of(c, reducer), reducer, 0); };
}

Rule running_extreme(Reducer reducer, Reducer finder) {
  return [=](const Call& c) -> Results {
    return {running(c, c["self"], reducer, 0), running(c, c["self"], finder, 1)};
  };
}

void add_softmaxes(Table& table) {
  table.add("_softmax", [](const Call& c) {
    const std::optional<Tensor> with_sinks = softmax_with_sinks(c["self"], reduced_axes(c), c.dtype());
    return with_sinks ? *with_sinks : softmax(c.wide("self"), reduced_axes(c), false);
  });
  table.add("_safe_softmax", [](const Call& c) { return softmax(c.wide("self"), reduced_axes(c), true); });
  table.add("_log_softmax", log_softmax);
  table.add("logsumexp", [](const Call& c) { return SoftmaxFields(c.wide("self"), reduced_axes(c)).log_sum_exp(); });
  table.add("_softmax_backward_data", [](const Call& c) {
    const Tensor y = c.wide("output");
    const Tensor gradient = c.wide("grad_output");
    const Axes axes = c.axes("dim", y.rank());
    return y * (gradient - (gradient * y).sum(axes).spread(y.shape(), axes));
  });
  table.add("_log_softmax_backward_data", [](const Call& c) {
    const Tensor gradient = c.wide("grad_output");
    const Axes axes = c.axes("dim", gradient.rank());
    return gradient - exp(c.wide("output")) * gradient.sum(axes).spread(gradient.shape(), axes);
  });
}

void add_scans(Table& table) {
  table.add("cumsum", running_total(Reducer::Sum));
  table.add("cumprod", running_total(Reducer::Prod));
  table.add("cummax", running_extreme(Reducer::Max, Reducer::ArgMax));
  table.add("cummin", running_extreme(Reducer::Min, Reducer::ArgMin));
  table.add("logcumsumexp", [](const Call& c) {
    const Tensor top = running(c, c.wide("self"), Reducer::Softmax, 0);
    return where(equals(top, INFINITY), top, top + log(running(c, c.wide("self"), Reducer::Softmax, 1)));
  });
}

}  // namespace

void add_reductions(Table& table) {
  table.add("sum", accumulating(Reducer::Sum));
  table.add("prod", accumulating(Reducer::Prod));
  table.add("mean", [](const Call& c) { return c.promoted("self").mean(reduced_axes(c)); });
  table.add("max amax", extreme(Op::Maximum, Reducer::Max, Reducer::ArgMax));
  table.add("min amin", extreme(Op::Minimum, Reducer::Min, Reducer::ArgMin));
  table.add("argmax", [](const Call& c) { return extreme_position(c, Reducer::ArgMax); });
  table.add("argmin", [](const Call& c) { return extreme_position(c, Reducer::ArgMin); });
  table.add("aminmax", [](const Call& c) -> Results {
    return {c["self"].reduce(Reducer::Min, reduced_axes(c)), c["self"].reduce(Reducer::Max, reduced_axes(c))};
  });
  table.add("any", quantifier(Reducer::Max));
  table.add("all", quantifier(Reducer::Min));
  table.add("var var_mean", spread_about_mean(false));
  table.add("std std_mean", spread_about_mean(true));
  table.add("linalg_vector_norm norm", vector_norm);
  add_softmaxes(table);
  add_scans(table);
}

}  // namespace warpsmith::aten
