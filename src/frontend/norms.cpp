#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

/// A tensor with the axes that its statistics reduce, and the place of the axes that weight and bias lie along.
struct Normalization {
  Tensor x;
  Axes reduced;
  int first_weighted = 0;
  Shape weighted;

  Tensor spread(const Tensor& statistic) const { return statistic.to(x.dtype()).spread(x.shape(), reduced); }
  Tensor parameter(const Tensor& values) const {
    return values.to(x.dtype()).reshape(weighted).along(x.shape(), first_weighted);
  }
  /// The axes that a parameter's gradient reduces.
  Axes unweighted() const {
    Axes axes = axis_range(0, x.rank());
    axes.erase(axes.begin() + first_weighted, axes.begin() + first_weighted + weighted.size());
    return axes;
  }
  Tensor mean() const { return x.reduce(Reducer::Moments, reduced, 0); }
  Tensor variance(int correction = 0) const {
    const Tensor squares = x.reduce(Reducer::Moments, reduced, 1);
    return squares / squares.number(x.count(reduced) - correction);
  }
  Tensor standardized(const Tensor& mean, const Tensor& rstd) const { return (x - spread(mean)) * spread(rstd); }
  Tensor affine(const Call& c, Tensor y) const {
    if (c.has("weight")) y = y * parameter(c["weight"]);
    if (c.has("bias")) y = y + parameter(c["bias"]);
    return y.reshape(c["input"].shape());
  }
};

Normalization over_last_axes(const Call& c) {
  const Tensor x = c["input"].wide();
  const int first = x.rank() - static_cast<int>(c.integers("normalized_shape").size());
  return {x, axis_range(first, x.rank()), first, part(x.shape(), first)};
}

Normalization over_groups(const Call& c) {
  const Tensor x = c["input"].wide();
  const Shape channels = {c.integer("group"), x.size(1) / c.integer("group")};
  return {x.reshape(joined({{x.size(0)}, channels, part(x.shape(), 2)})), axis_range(2, x.rank() + 1), 1, channels};
}

Normalization over_batch(const Call& c) {
  const Tensor x = c["input"].wide();
  Axes reduced = axis_range(1, x.rank());
  reduced.at(0) = 0;
  return {x, reduced, 1, {x.size(1)}};
}

Tensor inverse_deviation(const Call& c, const Tensor& variance) { return map(Op::Rsqrt, variance + c.real("eps")); }

Results standardize(const Call& c, const Normalization& norm) {
  const Tensor rstd = inverse_deviation(c, norm.variance());
  return {norm.affine(c, norm.standardized(norm.mean(), rstd)), norm.mean(), rstd};
}

Results rms_norm(const Call& c) {
  const Normalization norm = over_last_axes(c);
  const Tensor rstd =
      map(Op::Rsqrt, (norm.x * norm.x).mean(norm.reduced) + c.real_or("eps", epsilon_of(norm.x.dtype())));
  return {norm.affine(c, norm.x * norm.spread(rstd)), rstd};
}

Results batch_norm_with_stored_statistics(const Call& c) {
  const Normalization norm = over_batch(c);
  const Tensor rstd = inverse_deviation(c, c.as("running_var", norm.x.dtype()));
  return {norm.affine(c, norm.standardized(c["running_mean"], rstd)), c["running_mean"], rstd, c["running_mean"],
          c["running_var"]};
}

Results batch_norm(const Call& c) {
  if (!c.flag("training")) return batch_norm_with_stored_statistics(c);
  const Normalization norm = over_batch(c);
  Results results = standardize(c, norm);
  if (c.has("running_mean")) {
    const double momentum = c.real("momentum");
    const auto blend = [&](std::string_view name, const Tensor& fresh) {
      return c.as(name, fresh.dtype()) * (1 - momentum) + fresh * momentum;
    };
    results.tensors.emplace_back(blend("running_mean", norm.mean()));
    results.tensors.emplace_back(blend("running_var", norm.variance(1)));
  }
  return results;
}

/// Which of a norm's statistics depend on its input, and so take part in its gradient.
enum class Statistics : uint8_t { Stored, Scale, MeanAndScale };

Results norm_gradients(const Call& c, const Normalization& norm, const Tensor& standardized, const Tensor& rstd,
                       Statistics statistics) {
  const Tensor gradient = c.as("grad_out", norm.x.dtype()).reshape(norm.x.shape());
  const Tensor weighted = c.has("weight") ? gradient * norm.parameter(c["weight"]) : gradient;
  // A batch norm's weight is the same over what is reduced, so its parameters' gradients are the only sums.
  const bool weighs_last = c.has("weight") && norm.reduced == norm.unweighted();
  const Tensor summed = weighs_last ? gradient : weighted;
  Tensor centered = summed;
  if (statistics == Statistics::MeanAndScale) centered = centered - norm.spread(summed.mean(norm.reduced));
  if (statistics != Statistics::Stored) {
    centered = centered - standardized * norm.spread((summed * standardized).mean(norm.reduced));
  }
  const Tensor scale = weighs_last ? norm.spread(rstd) * norm.parameter(c["weight"]) : norm.spread(rstd);
  Results results = {centered * scale, (gradient * standardized).sum(norm.unweighted()),
                     gradient.sum(norm.unweighted())};
  for (size_t n = 0; n < results.tensors.size(); ++n) {
    if (c.wants(n) && !is_empty(c.shape(n))) results.tensors[n] = results.tensors[n]->reshape(c.shape(n));
  }
  return results;
}

Results standardize_backward(const Call& c, const Normalization& norm, const Tensor& mean, const Tensor& rstd) {
  return norm_gradients(c, norm, norm.standardized(mean, rstd), rstd, Statistics::MeanAndScale);
}

Results batch_norm_backward(const Call& c) {
  const Normalization norm = over_batch(c);
  if (c.flag("train")) return standardize_backward(c, norm, c["save_mean"], c["save_invstd"]);
  const Tensor rstd = inverse_deviation(c, c.as("running_var", norm.x.dtype()));
  return norm_gradients(c, norm, norm.standardized(c["running_mean"], rstd), rstd, Statistics::Stored);
}

/// The weight is g v / |v|, with one g and one norm for each place along "dim".
Results weight_norm_backward(const Call& c) {
  const Tensor v = c.wide("saved_v");
  const int kept = c.axis("dim", v.rank());
  Axes others = axis_range(0, v.rank());
  others.erase(others.begin() + kept);
  const auto each = [&](std::string_view name) { return c.wide(name).reshape({v.size(kept)}); };
  const auto spread = [&](const Tensor& x) { return x.along(v.shape(), kept); };
  const Tensor norm = each("saved_norms");
  const Tensor of_g = (c.wide("grad_w") * v).sum(others) / norm;
  return {spread(each("saved_g") / norm) * (c.wide("grad_w") - v * spread(of_g / norm)), of_g};
}

}  // namespace

void add_norms(Table& table) {
  table.add("native_layer_norm", [](const Call& c) { return standardize(c, over_last_axes(c)); });
  table.add("native_group_norm", [](const Call& c) { return standardize(c, over_groups(c)); });
  table.add("_fused_rms_norm", rms_norm);
  table.add("_native_batch_norm_legit _native_batch_norm_legit_functional", batch_norm);
  table.add("_native_batch_norm_legit_no_training", batch_norm_with_stored_statistics);

  table.add("native_layer_norm_backward",
            [](const Call& c) { return standardize_backward(c, over_last_axes(c), c["mean"], c["rstd"]); });
  table.add("native_group_norm_backward",
            [](const Call& c) { return standardize_backward(c, over_groups(c), c["mean"], c["rstd"]); });
  table.add("_fused_rms_norm_backward", [](const Call& c) {
    const Normalization norm = over_last_axes(c);
    return norm_gradients(c, norm, norm.x * norm.spread(c["rstd"]), c["rstd"], Statistics::Scale);
  });
  table.add("native_batch_norm_backward", batch_norm_backward);
  table.add("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace warpsmith::aten
