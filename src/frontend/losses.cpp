#include <algorithm>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

enum class LossReduction : uint8_t { None, Mean, Sum };

LossReduction reduction_of(const Call& c) { return static_cast<LossReduction>(c.integer("reduction")); }

Tensor reduce_loss(const Call& c, const Tensor& losses) {
  const Axes all = axis_range(0, losses.rank());
  if (reduction_of(c) == LossReduction::None) return losses;
  return reduction_of(c) == LossReduction::Mean ? losses.mean(all) : losses.sum(all);
}

Tensor huber(const Tensor& error, double delta) {
  return where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta));
}

/// The element of `x` whose coordinate along `axis` is in `classes`, which has the other axes. It looks through the
/// last steps of log_softmax, so that cross-entropy reads one logit a row and never forms the log-probabilities.
Tensor pick_class(const Tensor& x, int axis, const Tensor& classes) {
  Graph& graph = x.graph();
  const Node node = x.node();
  const Coordinates at = coordinates(classes.shape());
  const auto with_class = [&](const Index& chosen) { return joined({part(at, 0, axis), {chosen}, part(at, axis)}); };
  const auto same_for_all_classes = [&](NodeId id) {
    const Node& view = graph[id];
    const auto uses_class = [&](const Index& index) { return index.uses(fmt::format("i{}", axis)); };
    return view.primitive == Primitive::View && view.valid.is(1) && std::ranges::none_of(view.index, uses_class);
  };
  if (node.primitive == Primitive::Elementwise) {
    const Tensor first(graph, node.operands[0]);
    if (node.op == Op::Cast) return pick_class(first, axis, classes).to(node.dtype);
    if (node.op == Op::Sub && first.rank() > 0 && same_for_all_classes(node.operands[1])) {
      return pick_class(first, axis, classes) - Tensor(graph, node.operands[1]).view(classes.shape(), with_class(0));
    }
  }
  return {graph, graph.gather(x.id(), {classes.id()}, {x.size(axis)}, with_class(looked_up(0, x.size(axis))))};
}

/// The targets of a negative log-likelihood, each with its weight, which is 0 where the target is ignored.
struct Targets {
  explicit Targets(const Call& c)
      : axis(c["self"].rank() > 1),
        classes(c.as("target", DType::I64)
                    .reshape(joined({part(c["self"].shape(), 0, axis), part(c["self"].shape(), axis + 1)}))),
        counts(differs(classes, c.as("ignore_index", DType::I64))),
        weights(counts.to(compute_type(c.dtype()))) {
    classes = where(counts, classes, 0);
    if (!c.has("weight") || classes.empty()) return;
    const Index extent = c["weight"].size(0);
    const NodeId chosen = c.graph().gather(c["weight"].id(), {classes.id()}, {extent}, {looked_up(0, extent)});
    weights = where(counts, Tensor(c.graph(), chosen).to(weights.dtype()), 0);
  }

  int axis;
  Tensor classes;
  Tensor counts;
  Tensor weights;
};

Results negative_log_likelihood(const Call& c) {
  const Targets targets(c);
  Tensor losses = targets.weights;
  if (!losses.empty()) {
    losses = -pick_class(c["self"], targets.axis, targets.classes).wide();
    losses = where(targets.counts, c.has("weight") ? losses * targets.weights : losses, 0);
  }
  if (reduction_of(c) == LossReduction::None && losses.rank() > 0) return {losses, losses.constant(0)};
  const Axes all = axis_range(0, losses.rank());
  const Tensor total_weight = targets.weights.sum(all);
  return {reduction_of(c) == LossReduction::Mean ? losses.sum(all) / total_weight : losses.sum(all), total_weight};
}

Tensor negative_log_likelihood_backward(const Call& c) {
  const Targets targets(c);
  Tensor gradient = c.wide("grad_output");
  if (reduction_of(c) == LossReduction::Mean) gradient = gradient / c.wide("total_weight");
  const Tensor per_target = where(targets.counts, -gradient * targets.weights, 0).spread(c.shape(), {targets.axis});
  const Tensor classes = targets.classes.spread(c.shape(), {targets.axis});
  return where(equals(classes, classes.number(coordinates(c.shape())[targets.axis])), per_target, 0);
}

}  // namespace

void add_losses(Table& table) {
  const auto error = [](const Call& c) { return c.wide("self") - c.wide("target"); };
  table.add("mse_loss", [=](const Call& c) { return reduce_loss(c, error(c) * error(c)); });
  table.add("huber_loss", [=](const Call& c) { return reduce_loss(c, huber(error(c), c.real("delta"))); });
  table.add("smooth_l1_loss", [=](const Call& c) {
    const double beta = c.real("beta");
    return reduce_loss(c, beta == 0 ? abs(error(c)) : scaled(huber(error(c), beta), 1 / beta));
  });
  // PyTorch's decomposition gives a NaN's gradient as 0, which would hide an overflow from a loss scaler.
  table.add("smooth_l1_loss_backward", [=](const Call& c) {
    const double beta = c.real("beta");
    const Tensor x = error(c);
    const Tensor slope = where(x <= -beta, -1.0, where(x >= beta, 1.0, x / beta));
    const Tensor gradient = slope * c.wide("grad_output");
    return reduction_of(c) == LossReduction::Mean ? gradient / x.number(x.count(axis_range(0, x.rank()))) : gradient;
  });
  table.add("nll_loss_forward nll_loss2d_forward", negative_log_likelihood);
  table.add("nll_loss_backward nll_loss2d_backward", negative_log_likelihood_backward);
}

}  // namespace warpsmith::aten
