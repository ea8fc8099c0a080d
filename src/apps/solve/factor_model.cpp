#include "apps/solve/factor_model.h"

#include <algorithm>
#include <numeric>

#include "apps/solve/manifolds.h"
#include "ir/rewrite.h"
#include "ir/scalars.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/tangents.h"
#include "ir/transposition.h"

namespace warpsmith::solve {
namespace {

constexpr int kMostNodes = 8000;  // of a residual with its Jacobians, which one kernel holds

Scalars ids_of(const SmallMatrix& matrix) { return transformed(matrix.elements, &Value::id); }

/// As in PyTorch, the derivative of a norm is 0 where the norm is.
Graph with_flat_norms(const Graph& residual) {
  return rewrite(residual, [](Graph& graph, const Node& node) {
    const Value root(graph, graph.add(node));
    if (!root.is(Op::Sqrt) || root.operand(0).node().reducer != Reducer::Sum) return root.id();
    const Value terms = root.operand(0).operand(0);
    const bool is_norm = terms.is(Op::Mul) && terms.operand(0).id() == terms.operand(1).id();
    return (is_norm ? where(equals(root.operand(0), 0.0), 0.0, root) : root).id();
  });
}

/// A graph with a 0-d input for each number of a factor's variables and data, and its residual.
struct ScalarResidual {
  Graph graph;
  std::vector<SmallMatrix> points;
  SmallMatrix residual;

  ScalarResidual(const Factors& kind, DType dtype) {
    std::vector<Scalars> arguments;
    for (const Port& port : kind.residual.inputs()) {
      const size_t place = arguments.size();
      Scalars& own = arguments.emplace_back();
      for (int64_t n = 0; n < product(kind.residual.extents(port.node)); ++n) {
        const NodeId id = place > kind.slots.size()
                              ? graph.constant(DType::F64, kind.constants[place - kind.slots.size() - 1].at(n))
                              : graph.input(fmt::format("{}_{}", place, n), dtype, {});
        const DType type = kind.residual[port.node].dtype;
        const double value = graph[id].value.real;
        own.push_back(graph[id].input >= 0 ? id
                      : is_float(type)     ? graph.constant(type, value)
                                           : graph.integer_constant(type, static_cast<int64_t>(value)));
      }
      if (place < kind.slots.size()) points.push_back(values_of(own));
    }
    residual = values_of(in_scalars(with_flat_norms(kind.residual), graph, arguments)[0]).each([&](const Value& x) {
      return x.to(dtype);
    });
  }

  SmallMatrix values_of(const Scalars& ids) {
    return SmallMatrix(transformed(ids, [&](NodeId id) { return Value(graph, id); }));
  }

  /// `lift` holds the tangents of the point.
  SmallMatrix by_forward_mode(const SmallMatrix& point, const SmallMatrix& lift) {
    std::vector<SmallMatrix> columns;
    for (int k = 0; k < lift.columns; ++k) {
      const SmallMatrix seeds = lift.transposed().part(k * lift.rows, lift.rows);
      columns.emplace_back(autodiff::tangents(graph, ids_of(point), seeds.elements, ids_of(residual), nullptr));
    }
    return stacked(columns).part(0, lift.columns, residual.rows).transposed();
  }

  SmallMatrix by_reverse_mode(const SmallMatrix& point, const SmallMatrix& lift) {
    std::vector<SmallMatrix> rows;
    for (const Value& row : residual.elements) {
      const Value one = row.constant(1);
      rows.emplace_back(autodiff::cotangents(graph, ids_of(stacked(points)), {row.id()}, {one}, std::nullopt));
      const Scalars all = ids_of(stacked(points));
      rows.back() = rows.back().part(static_cast<int>(std::ranges::find(all, point(0).id()) - all.begin()), point.rows);
    }
    return stacked(rows).part(0, residual.rows, point.rows) * lift;
  }
};

/// The loss of a squared norm, and the root of its slope, which is a symbolic zero where it is 1.
std::pair<Value, Value> loss_of(const Loss& loss, const Value& square) {
  const double knee = loss.scale * loss.scale;
  if (loss.kind == Loss::Kind::Squared) return {square, {}};
  if (loss.kind == Loss::Kind::Cauchy)
    return {map(Op::Log1p, square / knee) * knee, map(Op::Rsqrt, square / knee + 1.0)};
  const Value norm = map(Op::Sqrt, square);
  return {where(square <= knee, square, norm * (2 * loss.scale) - knee),
          where(square <= knee, 1.0, map(Op::Sqrt, loss.scale / norm))};
}

Graph linearized(const Problem& problem, const Factors& kind, bool in_reverse) {
  ScalarResidual own(kind, problem.dtype);
  const auto numbers = static_cast<int>(own.graph.inputs().size());
  std::vector<SmallMatrix> parts = {own.residual};
  for (size_t slot = 0; slot < kind.slots.size(); ++slot) {
    const SmallMatrix& point = own.points[slot];
    const SmallMatrix lift = retraction_jacobian(problem.variables[kind.slots[slot].set].manifold, point);
    parts.push_back(in_reverse ? own.by_reverse_mode(point, lift) : own.by_forward_mode(point, lift));
  }
  const auto [loss, weight] = loss_of(kind.loss, dot(own.residual, own.residual));
  const SmallMatrix results = stacked({SmallMatrix({loss * 0.5}), weight ? weight * stacked(parts) : stacked(parts)});
  for (const Value& result : results.elements)
    own.graph.output(fmt::format("out{}", own.graph.outputs().size()), (result ? result : loss.constant(0)).id());

  Graph simple;  // with the seeds folded in, and without the inputs that reverse mode adds
  std::vector<Scalars> arguments(own.graph.inputs().size());
  for (int n = 0; n < numbers; ++n) arguments[n] = {simple.input(own.graph.inputs()[n].name, problem.dtype, {})};
  for (const Scalars& result : in_scalars(own.graph, simple, arguments))
    simple.output(fmt::format("out{}", simple.outputs().size()), result[0]);
  return with_sizes(simple, {});
}

/// Reverse mode would multiply the derivative of a branch that is not taken by 0, and that may be NaN.
bool has_branches(const Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const bool is_map = graph[id].primitive == Primitive::Elementwise;
    if (is_map && (graph[id].op == Op::Where || graph[id].op == Op::Maximum || graph[id].op == Op::Minimum))
      return true;
  }
  return false;
}

}  // namespace

FactorModel::FactorModel(const Problem& problem, const Factors& kind) {
  try {
    const ScalarResidual plain(kind, problem.dtype);
    residuals_ = plain.residual.rows;
    if (plain.graph.node_count() <= kMostNodes) scalars_ = linearized(problem, kind, false);
    if (plain.graph.node_count() <= kMostNodes && !has_branches(plain.graph)) {
      Graph reversed = linearized(problem, kind, true);
      if (reversed.node_count() < scalars_.node_count()) scalars_ = std::move(reversed);
    }
    if (std::max(plain.graph.node_count(), scalars_.node_count()) > kMostNodes)
      fail("with its Jacobians it has more than {} operations", kMostNodes);
  } catch (const InputError& error) {
    fail("the residual of {} can't be compiled: {}", kind.name, error.what());
  }
  for (const Factors::Slot& slot : kind.slots) freedoms_.push_back(freedom_of(problem.variables[slot.set].manifold));
}

Linearized FactorModel::at(const std::vector<SmallMatrix>& arguments) const {
  const SmallMatrix all = stacked(arguments);
  Graph& graph = all(0).graph();
  const auto given = transformed(all.elements, [](const Value& each) { return Scalars{each.id()}; });
  const SmallMatrix results(transformed(in_scalars(scalars_, graph, given), [&](const Scalars& result) {
    const Node& node = graph[result[0]];
    return node.primitive == Primitive::Constant && node.value.real == 0 ? Value() : Value(graph, result[0]);
  }));
  Linearized found{results(0), results.part(1, residuals_)};
  int first = 1 + residuals_;
  for (const int freedom : freedoms_) {
    found.jacobians.push_back(results.part(first, residuals_, freedom));
    first += residuals_ * freedom;
  }
  return found;
}

std::optional<double> FactorModel::constant_in(int slot, int element) const {
  const int first = 1 + residuals_ * std::accumulate(freedoms_.begin(), freedoms_.begin() + slot, 1);
  const Node& node = scalars_[scalars_.outputs()[first + element].node];
  return node.primitive == Primitive::Constant ? std::optional(node.value.real) : std::nullopt;
}

}  // namespace warpsmith::solve
