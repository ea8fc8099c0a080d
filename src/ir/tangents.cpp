#include "ir/tangents.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "ir/loop.h"
#include "ir/softmax_shifts.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith::autodiff {
namespace {

using std::numbers::ln10, std::numbers::ln2, std::numbers::pi;
constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

/// By the reflection formula, ten steps of the recurrence, and the asymptotic series.
Value digamma(const Value& x) {
  constexpr int kSteps = 10;
  const Value reflects = x < 0;
  const Value z = where(reflects, 1 - x, x);
  Value rest = where(reflects, pi / map(Op::Tan, (x - map(Op::Round, x)) * pi), 0);
  for (int step = 0; step < kSteps; ++step) rest = rest + 1 / (z + step);
  const Value far = z + kSteps;
  Value series;
  for (const double term : {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = (series ? series + term : far.constant(term)) / (far * far);
  return map(Op::Log, far) - 0.5 / far - series - rest;
}

/// Whether its root is a 2-norm or a standard deviation, whose gradient PyTorch makes 0 at 0.
bool is_sum_of_squares(const Value& x) {
  const Node node = x.node();
  if (node.reducer == Reducer::Moments) return node.field == 1;
  if (x.is(Op::Mul)) return node.operands[0] == node.operands[1];
  const bool keeps = is_plain_view(node) || (x.is(Primitive::Reduce) && node.reducer == Reducer::Sum) || x.is(Op::Div);
  return keeps && is_sum_of_squares(x.operand(0));
}

/// A tie is shared, as in torch.maximum, except that a constant takes it all, as in ReLU.
Value extreme_tangent(const Value& a, const Value& b, const Value& da, const Value& db, bool is_maximum) {
  if (a.is(Primitive::Constant)) return extreme_tangent(b, a, db, da, is_maximum);
  const Value low = is_maximum ? a : b;
  const Value high = is_maximum ? b : a;
  if (b.is(Primitive::Constant)) return where(low <= high, 0, da);
  return where(low < high, db, where(high < low, da, (da + db) * 0.5));
}

Value elementwise_tangent(const Value& y, const std::vector<Value>& of_operands) {
  const size_t first = y.is(Op::Where) ? 1 : 0;
  const Value a = y.operand(first);
  const Value b = y.operand(of_operands.size() - 1);
  const Value da = of_operands[first];
  const Value db = of_operands.back();
  // clang-format off
  switch (y.node().op) {
    case Op::Cast: case Op::RoundTo: return da.to(y.dtype());
    case Op::Where: return where(y.operand(0), da, db);
    case Op::Add: return da + db;
    case Op::Sub: return da - db;
    case Op::Mul: return da * b + db * a;
    case Op::Div: return da / b - db * (y / b);
    case Op::Remainder: return da - db * map(Op::FloorDiv, a, b);
    case Op::Fmod: return da - db * map(Op::TruncDiv, a, b);
    case Op::Pow: return da * where(equals(b, 0), 0, b * map(Op::Pow, a, b - 1)) +
                         db * where(equals(a, 0) & (0 <= b), 0, y * map(Op::Log, a));
    case Op::Maximum: case Op::Minimum: return extreme_tangent(a, b, da, db, y.is(Op::Maximum));
    case Op::Atan2: return (da * b - db * a) / (a * a + b * b);
    case Op::Hypot: return da * (a / y) + db * (b / y);
    case Op::CopySign: return da * where(equals(a, 0), 0, y / a);
    case Op::Neg: return -da;
    case Op::Abs: return da * ((0 < a).to(y.dtype()) - (a < 0).to(y.dtype()));
    case Op::Exp: return da * y;
    case Op::Exp2: case Op::QuickExp2: return da * (y * ln2);
    case Op::Expm1: return da * map(Op::Exp, a);
    case Op::Log: return da / a;
    case Op::Log2: return da / (a * ln2);
    case Op::Log10: return da / (a * ln10);
    case Op::Log1p: return da / (a + 1);
    case Op::Sqrt: return da / (is_sum_of_squares(a) ? where(equals(y, 0), INFINITY, y * 2) : y * 2);
    case Op::Rsqrt: return da * (y * y * y * -0.5);
    case Op::Reciprocal: return da * -(y * y);
    case Op::Sigmoid: return da * (y * map(Op::Sigmoid, -a));  // 1 - y would cancel
    case Op::Sin: return da * map(Op::Cos, a);
    case Op::Cos: return da * -map(Op::Sin, a);
    case Op::Tan: return da * (1 + y * y);
    case Op::Asin: return da * map(Op::Rsqrt, 1 - a * a);
    case Op::Acos: return da * -map(Op::Rsqrt, 1 - a * a);
    case Op::Atan: return da / (1 + a * a);
    case Op::Sinh: return da * map(Op::Cosh, a);
    case Op::Cosh: return da * map(Op::Sinh, a);
    case Op::Tanh: return da * (map(Op::Sigmoid, a * 2) * map(Op::Sigmoid, a * -2) * 4);
    case Op::Asinh: return da * map(Op::Rsqrt, a * a + 1);
    case Op::Acosh: return da * map(Op::Rsqrt, a * a - 1);
    case Op::Atanh: return da / (1 - a * a);
    case Op::Erf: return da * (map(Op::Exp, -(a * a)) * kErfSlope);
    case Op::Erfc: return da * (map(Op::Exp, -(a * a)) * -kErfSlope);
    case Op::Lgamma: return da * digamma(a.to(compute_type(y.dtype()))).to(y.dtype());
    case Op::Bitcast: case Op::FloorDiv: case Op::TruncDiv: case Op::Floor: case Op::Ceil: case Op::Trunc:
    case Op::Round: return {};
    default: bug("an operator that gives floats has no derivative");
  }
  // clang-format on
}

Value with_reducer(const Value& y, Reducer reducer, int field, const std::vector<Value>& operands) {
  Node node = y.node();
  node.reducer = reducer;
  node.field = field;
  return like(y.graph(), node, operands);
}

/// Another field of the state that `y` is one of.
Value state_field(const Value& y, int field) { return with_reducer(y, *y.node().reducer, field, {y.operand(0)}); }

/// A softmax's maximum, with 0 for a blank row so that its weights are 0 and not NaN.
Value finite_shift(const Value& top) { return where(equals(top, -INFINITY), 0, top); }

/// An operand whose elements a reduce, a ragged or a scatter gathers into groups, one for each of its own elements.
struct Member {
  /// For each of its elements, the element of `result` for that one's group.
  Value of_group(const Value& result) const {
    if (node.primitive == Primitive::Reduce) return result.spread(x.shape(), node.axes);
    if (node.primitive == Primitive::Ragged) return result.at_rows(node);
    return place == 0 ? result : result.at_destinations(node);
  }

  /// Its tangent times `weight`, which may be NaN for an element that is in no group.
  Value weighted(const Value& weight) const {
    if (node.primitive != Primitive::Ragged && (place == 0 || node.valid.is(1))) return dx * weight;
    return dx * where(equals(of_group(x.constant(1).filling(node.shape)), 0), 0, weight);
  }

  Node node;
  size_t place = 0;
  Value x;
  Value dx;
};

Value reduction_tangent(const Value& y, const std::vector<Value>& of_operands, bool shift_cancels) {
  const Node node = y.node();
  std::vector<Member> members = {{node, 0, y.operand(0), of_operands[0]}};
  if (y.is(Primitive::Scatter)) members.push_back({node, 1, y.operand(1), of_operands[1]});
  const auto total = [&](const auto& term, Reducer reducer = Reducer::Sum) {
    return with_reducer(y, reducer, 0, transformed(members, term));
  };
  const auto count = [&](const auto& holds) {
    return total([&](const Member& m) { return holds(m).to(compute_type(y.dtype())); });
  };
  const auto shared_among_ties = [&](const Value& best) {
    const auto ties = [&](const Member& m) {
      return equals(m.x, m.of_group(best)) | (is_nan(m.x) & is_nan(m.of_group(best)));
    };
    const Value sum = total([&](const Member& m) { return where(ties(m), m.dx, 0); });
    return (sum.to(compute_type(y.dtype())) / map(Op::Maximum, count(ties), 1)).to(y.dtype());
  };
  const Member& only = members[0];
  switch (*node.reducer) {
    case Reducer::Sum:
      // A sum of each product by itself is a GEMM again.
      if (members.size() == 1 && only.x.is(Op::Mul) && only.dx.is(Op::Add))
        return like(y.graph(), node, {only.dx.operand(0)}) + like(y.graph(), node, {only.dx.operand(1)});
      return total(&Member::dx);
    case Reducer::Prod: {
      const auto nonzero = [](const Member& m) { return where(equals(m.x, 0), 1, m.x); };
      const Value zeros = count([](const Member& m) { return equals(m.x, 0); });
      const Value product = total(nonzero, Reducer::Prod);
      return total([&](const Member& m) {
        const Value no_other_zero = equals(m.of_group(zeros), equals(m.x, 0).to(zeros.dtype()));
        return m.weighted(where(no_other_zero, m.of_group(product) / nonzero(m), 0));
      });
    }
    case Reducer::Max:
    case Reducer::Min:
    case Reducer::NanMin:
      return shared_among_ties(y);
    case Reducer::ArgMax:
    case Reducer::ArgMin: {
      const Shape shape = only.x.shape();
      Index place;
      for (const int axis : node.axes) place = place * shape[axis] + coordinates(shape)[axis];
      const Value places(y.graph(), y.graph().iota(DType::I64, shape, place));
      return total([&](const Member& m) { return where(equals(places, m.of_group(state_field(y, 1))), m.dx, 0); });
    }
    case Reducer::Softmax: {
      const Value top = state_field(y, 0);
      const Value of_top = shift_cancels ? Value() : shared_among_ties(top);
      if (node.field == 0) return of_top;
      const Value sum =
          total([&](const Member& m) { return m.weighted(map(Op::Exp, m.x - m.of_group(finite_shift(top)))); });
      return where(equals(top, -INFINITY), 0, sum - of_top * y);
    }
    case Reducer::Moments:
      if (node.field == 0) return total(&Member::dx) / state_field(y, 2);
      if (node.field == 2) return {};
      return total([&](const Member& m) { return m.dx * (m.x - m.of_group(state_field(y, 0))); }) * 2;
  }
  bug("a reducer has no derivative");
}

/// Each element of `x` moved `steps` along `axis`, behind zeros.
Value delayed(const Value& x, int axis, int64_t steps) {
  std::vector<Index> at = coordinates(x.shape());
  at[axis] = at[axis] - steps;
  return x.view(x.shape(), at, less_equal(0, at[axis]));
}

/// h[t] = decay[t] * h[t - 1] + h[t], by recursive doubling. A closed form would divide by the decays, or overflow.
Value linear_recurrence(Value decay, Value h, int axis) {
  for (int64_t steps = 1; steps < h.shape()[axis].range().high; steps *= 2) {
    h = h + delayed(h, axis, steps) * decay;
    decay = delayed(decay, axis, steps) * decay;
  }
  return h;
}

Value taken_along(const Value& x, int axis, const Value& places) {
  const Index length = x.shape()[axis];
  std::vector<Index> at = coordinates(places.shape());
  at[axis] = looked_up(0, length);
  return {x.graph(), x.graph().gather(x.id(), {places.id()}, {length}, at)};
}

Value scan_tangent(const Value& y, const Value& dx, bool shift_cancels) {
  const Node node = y.node();
  const int axis = node.axes[0];
  const Value x = y.operand(0);
  const auto running_sum = [&](const Value& terms) { return with_reducer(y, Reducer::Sum, 0, {terms}); };
  const auto at_best = [&](Reducer finder, const Value& keys) {
    return taken_along(dx, axis, with_reducer(y, finder, 1, {keys}));
  };
  const Value is_first(y.graph(), y.graph().iota(DType::Bool, node.shape, less(coordinates(node.shape)[axis], 1)));
  const auto before = [&](const Value& each, double first) { return where(is_first, first, delayed(each, axis, 1)); };
  switch (*node.reducer) {
    case Reducer::Sum:
      return running_sum(dx);
    case Reducer::Prod:
      return node.shape[axis].is(1) ? dx : linear_recurrence(x, dx * before(y, 1), axis);
    case Reducer::Max:
    case Reducer::ArgMax:
      return at_best(Reducer::ArgMax, x);
    case Reducer::Min:
    case Reducer::ArgMin:
      return at_best(Reducer::ArgMin, x);
    case Reducer::NanMin:
      return at_best(Reducer::ArgMin, where(is_nan(x), INFINITY, x));
    case Reducer::Softmax: {
      const Value of_top = shift_cancels ? Value() : at_best(Reducer::ArgMax, x);
      if (node.field == 0) return of_top;
      if (node.shape[axis].is(1)) return dx - of_top;
      const Value top = state_field(y, 0);
      const auto weight = [&](const Value& each) { return map(Op::Exp, each - finite_shift(top)); };
      const Value sum = linear_recurrence(weight(before(top, -INFINITY)), dx * weight(x), axis);
      return where(equals(top, -INFINITY), 0, sum - of_top * y);
    }
    case Reducer::Moments: {
      const Value count = state_field(y, 2);
      const Value of_mean = running_sum(dx) / count;
      if (node.field != 1) return node.field == 0 ? of_mean : Value();
      // Welford's update adds (x - mean)^2 * count / (count - 1).
      return running_sum((dx - of_mean) * ((x - state_field(y, 0)) * 2 * count / map(Op::Maximum, count - 1, 1)));
    }
  }
  bug("a reducer has no derivative");
}

Value tangent_of(const Value& y, const std::vector<Value>& of_operands, bool shift_cancels) {
  Graph& graph = y.graph();
  const Node node = y.node();
  const Value dx = of_operands[0];
  switch (node.primitive) {
    case Primitive::Elementwise:
      return elementwise_tangent(y, of_operands).filling(node.shape);
    case Primitive::View:
      if (!dx) return of_operands[1].filling(node.shape).view(node.shape, coordinates(node.shape), negate(node.valid));
      if (node.operands.size() == 1 || !of_operands[1]) return dx.view(node.shape, node.index, node.valid);
      return like(graph, node, of_operands);
    case Primitive::Gather:
    case Primitive::Repeat:
      return like(graph, node, {dx});
    case Primitive::Scatter:
      if (!node.reducer) return like(graph, node, {dx, of_operands[1]});
      [[fallthrough]];
    case Primitive::Reduce:
    case Primitive::Ragged:
      return reduction_tangent(y, of_operands, shift_cancels);
    case Primitive::Scan:
      return scan_tangent(y, dx, shift_cancels);
    case Primitive::Sort: {
      Node places = node;
      places.field = 1;
      return taken_along(dx, node.axes[0], {graph, graph.add(places)});
    }
    case Primitive::Input:
    case Primitive::Constant:
    case Primitive::Iota:
    case Primitive::Loop:
      break;
  }
  bug("a loop, or a node with no operands, has no rule here");
}

}  // namespace

std::vector<Value> tangents(Graph& graph, const std::vector<NodeId>& inputs, const std::vector<Value>& seeds,
                            const std::vector<NodeId>& outputs, const LoopRule& of_loop) {
  const std::vector<bool> cancels = cancelling_shifts(graph, outputs);
  std::vector<Value> all(graph.node_count());
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (seeds[n] && !is_empty(seeds[n].shape())) all[inputs[n]] = seeds[n];
  }
  std::map<NodeId, std::vector<Value>> runs;  // by the first result that has a tangent
  for (NodeId id = 0; id < std::ssize(all); ++id) {
    const std::vector<Value> of_operands = transformed(graph[id].operands, [&](NodeId each) { return all[each]; });
    const bool moves = std::ranges::any_of(of_operands, [](const Value& each) { return static_cast<bool>(each); });
    if (!moves || !is_float(graph[id].dtype) || is_empty(graph[id].shape)) continue;
    if (!graph[id].loop) {
      all[id] = tangent_of({graph, id}, of_operands, cancels[id]);
      continue;
    }
    const Node node = graph[id];
    auto run = std::ranges::find_if(runs, [&](const auto& each) { return same_run(graph[each.first], node); });
    if (run == runs.end()) run = runs.emplace(id, of_loop(graph, node, of_operands)).first;
    all[id] = run->second[node.field];
  }
  return transformed(outputs, [&](NodeId id) { return all[id]; });
}

}  // namespace warpsmith::autodiff
