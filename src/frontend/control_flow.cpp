#include "frontend/control_flow.h"

#include <algorithm>

#include "frontend/chunking.h"
#include "frontend/table.h"
#include "ir/batching.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

NodeId truth_of(Graph& graph, NodeId id) { return Tensor(graph, id).reshape({}).to(DType::Bool).id(); }

Nodes chained(Nodes first, const Nodes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// So many slices of `x`, from `first` on.
Tensor slices_of(const Tensor& x, int64_t first, int64_t count, int64_t step) {
  const Shape shape = joined({{count}, part(x.shape(), 1)});
  Coordinates at = coordinates(shape);
  at[0] = at[0] * step + first;
  return x.view(shape, at);
}

/// Scans the sums of neighbouring pairs, which gives the odd places, and gets the even ones from those. Eager PyTorch
/// combines in this order too, so the two agree on where an infinity becomes NaN.
Nodes scanned_by_pairs(Graph& graph, const Graph& combine, const Nodes& scanned, const Nodes& captured) {
  const int64_t length = fixed(graph[scanned.at(0)].shape.at(0));
  if (length < 2) return scanned;
  const auto slices = [&](const Nodes& nodes, int64_t first, int64_t count, int64_t step) {
    return transformed(nodes, [&](NodeId id) { return slices_of({graph, id}, first, count, step).id(); });
  };
  const auto combined = [&](const Nodes& earlier, const Nodes& later, int64_t count) {
    return on_all_slices(graph, combine, chained(chained(earlier, later), captured), 2 * std::ssize(scanned), count);
  };
  const int64_t pairs = length / 2;
  const int64_t rest = (length - 1) / 2;
  const Nodes sums = combined(slices(scanned, 0, pairs, 2), slices(scanned, 1, pairs, 2), pairs);
  const Nodes odd = scanned_by_pairs(graph, combine, sums, captured);
  const Nodes even = rest > 0 ? combined(slices(odd, 0, rest, 1), slices(scanned, 2, rest, 2), rest) : Nodes();
  Nodes results;
  for (size_t n = 0; n < scanned.size(); ++n) {
    const Shape shape = graph[scanned[n]].shape;
    const Coordinates at = coordinates(shape);
    Tensor result(graph, scanned[n]);
    if (rest > 0)
      result = Tensor(graph, even[n]).view(shape, joined({{at[0] / 2 - 1}, part(at, 1)}), less(1, at[0]), result);
    results.push_back(
        Tensor(graph, odd[n]).view(shape, joined({{at[0] / 2}, part(at, 1)}), less(0, at[0] % 2), result).id());
  }
  return results;
}

/// Whether a branch may as well run when it is not taken: it is elementwise work, which can't stop a kernel.
bool is_harmless(const Graph& branch) {
  for (NodeId id = 0; id < branch.node_count(); ++id) {
    const Node& node = branch[id];
    const bool divides = node.primitive == Primitive::Elementwise && is_integer(node.dtype) &&
                         node.op >= Op::FloorDiv && node.op <= Op::Fmod;
    if (node.primitive > Primitive::View || divides) return false;
  }
  return true;
}

}  // namespace

Nodes lower_scan(Graph& graph, const Graph& step, const Nodes& operands, int carried, int sliced) {
  return add_loop(graph, checked_loop({step, carried, sliced, fixed(graph[operands.at(carried)].shape.at(0))}),
                  operands);
}

Nodes lower_scan_backward(Graph& graph, const Graph& step, const Nodes& operands, int carried, int sliced,
                          const Nodes& gradients, const std::vector<int>& wanted) {
  const auto scan = [&](Graph& own, const Nodes& inputs) { return lower_scan(own, step, inputs, carried, sliced); };
  return lower_backward(graph, scan, operands, gradients, wanted);
}

Nodes lower_associative_scan(Graph& graph, const Graph& combine, const Nodes& operands) {
  for (NodeId id = 0; id < combine.node_count(); ++id) {
    if (!combine[id].operands.empty() && !can_batch(combine[id])) fail<Unsupported>("its function scatters or loops");
  }
  const auto captured = operands.begin() + std::ssize(combine.outputs());
  return scanned_by_pairs(graph, combine, {operands.begin(), captured}, {captured, operands.end()});
}

Nodes lower_while_loop(Graph& graph, const Graph& condition, const Graph& step, const Nodes& operands) {
  const Nodes all = chained({truth_of(graph, inlined(graph, condition, operands).at(0))}, operands);
  Loop loop{
      .carried = static_cast<int>(step.outputs().size()) + 1, .count = Loop::kUsualLimit, .kind = Loop::Kind::While};
  Nodes arguments = inputs_like(loop.body, graph, all);
  arguments.erase(arguments.begin());
  const Nodes next = inlined(loop.body, step, arguments);
  std::ranges::copy(next, arguments.begin());
  add_outputs(loop.body, chained({truth_of(loop.body, inlined(loop.body, condition, arguments).at(0))}, next));
  const Nodes last = add_loop(graph, checked_loop(std::move(loop)), all);
  return {last.begin() + 1, last.end()};
}

Nodes lower_cond(Graph& graph, NodeId condition, const Graph& if_true, const Graph& if_false, const Nodes& operands) {
  const Tensor holds(graph, truth_of(graph, condition));
  Nodes results;
  if (is_harmless(if_true) && is_harmless(if_false)) {
    const Nodes others = inlined(graph, if_false, operands);
    for (const NodeId id : inlined(graph, if_true, operands))
      results.push_back(where(holds, Tensor(graph, id), Tensor(graph, others.at(results.size()))).id());
    return results;
  }
  for (const Port& port : if_true.outputs())
    results.push_back(constant(graph, if_true[port.node].dtype, 0).expand(if_true[port.node].shape).id());
  return add_branch(graph, (!holds).id(), if_false, operands,
                    add_branch(graph, holds.id(), if_true, operands, results));
}

Nodes lower_backward(Graph& graph, const std::function<Nodes(Graph&, const Nodes&)>& function, const Nodes& operands,
                     const Nodes& gradients, const std::optional<std::vector<int>>& wanted) {
  Graph forward;
  add_outputs(forward, function(forward, inputs_like(forward, graph, operands)));
  const auto have_type = [&](DType type) {
    return std::ranges::all_of(gradients, [&](NodeId id) { return in_narrower_type(graph, id, type).has_value(); });
  };
  return inlined(graph, vjp_in_chunks(forward, {.inputs = wanted}, have_type(DType::BF16) || have_type(DType::F16)),
                 chained(operands, gradients));
}

}  // namespace warpsmith::aten
