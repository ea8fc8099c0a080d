#include "ir/scalars.h"

#include <algorithm>
#include <cmath>

#include "ir/loop.h"
#include "ir/reducer_state.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

class ScalarWriter {
 public:
  explicit ScalarWriter(Graph& graph) : graph_(graph) {}

  std::vector<Scalars> run(const Graph& small, std::span<const Scalars> arguments) {
    const std::vector<bool> live = live_nodes(small);
    std::vector<Scalars> made(small.node_count());
    for (NodeId id = 0; id < small.node_count(); ++id) {
      if (!live[id]) continue;
      const Node& node = small[id];
      spend(product(small.extents(id)));
      const auto operands = transformed(node.operands, [&](NodeId each) { return Given{made[each], small[each]}; });
      made[id] = node.primitive == Primitive::Input ? arguments[node.input] : elements(node, operands);
    }
    return transformed(small.outputs(), [&](const Port& port) { return made[port.node]; });
  }

 private:
  struct Given {
    const Scalars& elements;
    const Node& node;

    NodeId at(int64_t place) const { return elements[node.shape.empty() ? 0 : place]; }
  };
  using Operands = std::vector<Given>;

  void spend(int64_t steps) {
    if ((steps_ += steps) > kMostScalarSteps) fail("it takes more than {} scalar steps", kMostScalarSteps);
  }

  NodeId number(DType dtype, Scalar value) {
    return is_float(dtype) ? graph_.constant(dtype, value.real) : graph_.integer_constant(dtype, value.integer);
  }
  NodeId whole(DType dtype, int64_t value) { return number(dtype, {static_cast<double>(value), value}); }
  bool is_constant(NodeId id) const { return graph_[id].primitive == Primitive::Constant; }
  bool is(NodeId id, int value) const {
    const Node& node = graph_[id];
    return is_constant(id) && (is_float(node.dtype) ? node.value.real == value : node.value.integer == value);
  }

  std::optional<NodeId> shortcut(Op op, const Scalars& in) {
    if (op == Op::Where && (is_constant(in[0]) || in[1] == in[2])) return in[is(in[0], 0) ? 2 : 1];
    for (int side = 0; side < 2 && (op == Op::Add || op == Op::Mul); ++side) {
      if (is(in[side], op == Op::Add ? 0 : 1)) return in[1 - side];
      if (op == Op::Mul && is(in[side], 0)) return in[side];
    }
    if ((op == Op::Sub && is(in[1], 0)) || (op == Op::Div && (is(in[1], 1) || is(in[0], 0)))) return in[0];
    return std::nullopt;
  }

  NodeId map(Op op, Scalars in, DType target = DType::F64) {
    if (converts(op) && graph_[in[0]].dtype == target) return in[0];
    if (const std::optional<NodeId> known = shortcut(op, in)) return *known;
    if (std::ranges::all_of(in, [&](NodeId id) { return is_constant(id); })) {
      const auto types = transformed(in, [&](NodeId id) { return graph_[id].dtype; });
      const DType type = result_type(op, types, target);
      return number(type, apply(op, types.back(), type, transformed(in, [&](NodeId id) { return graph_[id].value; })));
    }
    if (op == Op::Add || op == Op::Mul) std::ranges::sort(in);
    return converts(op) ? graph_.convert(op, in[0], target) : graph_.elementwise(op, in);
  }

  static Bindings point(int64_t place, const Shape& shape) { return at_coordinates(unflatten(place, shape)); }

  /// Calls `visit` with each place that a node's index may name at a point, and the condition on which it does.
  void each_target(const Node& node, const Operands& in, int64_t place, Bindings values, size_t looked, NodeId holds,
                   const std::function<void(int64_t, NodeId)>& visit) {
    if (looked == node.bounds.size()) {
      if (!node.valid.substitute(values).is(0))
        visit(flatten(substituted(node.index, values), in[0].node.shape).constant(), holds);
      return;
    }
    const NodeId index = in[in.size() - node.bounds.size() + looked].at(place);
    spend(node.bounds[looked].constant());
    for (int64_t value = 0; value < node.bounds[looked].constant(); ++value) {
      const NodeId is_it = map(Op::Equal, {index, whole(graph_[index].dtype, value)});
      values[fmt::format("k{}", looked)] = value;
      if (!is(is_it, 0))
        each_target(node, in, place, values, looked + 1, is(holds, 1) ? is_it : map(Op::And, {holds, is_it}), visit);
    }
  }

  NodeId read(const Node& node, const Operands& in, int64_t place) {
    const bool has_otherwise = node.primitive == Primitive::View && in.size() > 1;
    NodeId found = has_otherwise ? in[1].at(place) : number(node.dtype, {NAN});  // for an index out of range
    each_target(node, in, place, point(place, node.shape), 0, whole(DType::Bool, 1), [&](int64_t at, NodeId holds) {
      found = map(Op::Where, {holds, in[0].elements[at], found});
    });
    return found;
  }

  Scalars scattered(const Node& node, const Operands& in) {
    Scalars result = in[0].elements;
    for (int64_t place = 0; place < std::ssize(in[1].elements); ++place) {
      const NodeId update = in[1].elements[place];
      each_target(node, in, place, point(place, in[1].node.shape), 0, whole(DType::Bool, 1),
                  [&](int64_t at, NodeId holds) {
                    const NodeId next = node.reducer ? map(reducer_op(*node.reducer), {result[at], update}) : update;
                    result[at] = map(Op::Where, {holds, next, result[at]});
                  });
    }
    return result;
  }

  NodeId fold(Op op, const Scalars& items) {
    NodeId total = items[0];
    for (size_t n = 1; n < items.size(); ++n) total = map(op, {total, items[n]});
    return total;
  }

  NodeId place_of_extreme(const Node& node, const Scalars& items, NodeId extreme) {
    NodeId found = whole(node.dtype, 0);
    for (int64_t n = 0; n < std::ssize(items); ++n) {
      const int64_t place = node.primitive == Primitive::Scan ? n : std::ssize(items) - 1 - n;
      found = map(Op::Where, {map(Op::Equal, {items[place], extreme}), whole(node.dtype, place), found});
    }
    return found;
  }

  NodeId reduced(const Node& node, const Scalars& items) {
    const Reducer reducer = *node.reducer;
    spend(std::ssize(items));
    if (items.empty()) return number(node.dtype, ReducerState(reducer, node.dtype).field(node.field));
    if (reducer <= Reducer::Min) return fold(reducer_op(reducer), items);
    if (reducer == Reducer::NanMin) fail("it sorts");
    const auto total_of = [&](NodeId centre, const std::function<NodeId(NodeId)>& term) {
      return fold(Op::Add, transformed(items, [&](NodeId item) { return term(map(Op::Sub, {item, centre})); }));
    };
    if (reducer == Reducer::Moments) {
      const NodeId count = whole(node.dtype, std::ssize(items));
      const NodeId mean = map(Op::Div, {fold(Op::Add, items), count});
      return std::array{mean, total_of(mean, [&](NodeId gap) { return map(Op::Mul, {gap, gap}); }), count}[node.field];
    }
    const NodeId extreme = fold(reducer == Reducer::ArgMin ? Op::Minimum : Op::Maximum, items);
    if (node.field == 0) return extreme;
    if (reducer == Reducer::Softmax) return total_of(extreme, [&](NodeId gap) { return map(Op::Exp, {gap}); });
    return place_of_extreme(node, items, extreme);
  }

  Scalars reductions(const Node& node, const Given& source) {
    const Shape& shape = source.node.shape;
    Shape kept = shape;
    for (const int axis : node.axes) kept[axis] = 1;
    std::vector<Scalars> lines(element_count(kept).constant());
    Scalars running;
    for (int64_t place = 0; place < std::ssize(source.elements); ++place) {
      std::vector<Index> at = unflatten(place, shape);
      for (const int axis : node.axes) at[axis] = 0;
      Scalars& line = lines[flatten(at, kept).constant()];
      line.push_back(source.elements[place]);
      if (node.primitive == Primitive::Scan) running.push_back(reduced(node, line));
    }
    if (node.primitive == Primitive::Scan) return running;
    return transformed(lines, [&](const Scalars& line) { return reduced(node, line); });
  }

  Scalars unrolled(const Node& node, const Operands& in) {
    const Loop& loop = *node.loop;
    if (loop.kind == Loop::Kind::While) fail("it has a while loop or a branch; use torch.where");
    std::vector<Scalars> arguments = transformed(in, [](const Given& each) { return each.elements; });
    Scalars stack;
    for (int64_t n = 0; n < loop.count; ++n) {
      const bool reversed = loop.kind == Loop::Kind::Reversed;
      for (int k = loop.carried; loop.is_sliced(k); ++k) {
        const int64_t length = std::ssize(in[k].elements) / loop.count;
        const auto first = in[k].elements.begin() + (reversed ? loop.count - 1 - n : n) * length;
        arguments[k] = {first, first + length};
      }
      const std::vector<Scalars> results = run(loop.body, arguments);
      std::copy_n(results.begin(), loop.carried, arguments.begin());
      stack.insert(reversed ? stack.begin() : stack.end(), results[node.field].begin(), results[node.field].end());
    }
    return node.field < loop.carried ? arguments[node.field] : stack;
  }

  Scalars elements(const Node& node, const Operands& in) {
    if (node.primitive == Primitive::Scatter) return scattered(node, in);
    if (node.primitive == Primitive::Reduce || node.primitive == Primitive::Scan) return reductions(node, in[0]);
    if (node.loop) return unrolled(node, in);
    if (node.primitive == Primitive::Sort) fail("it sorts");
    if (node.primitive > Primitive::Gather) fail("it has ragged rows");
    Scalars result;
    for (int64_t place = 0; place < element_count(node.shape).constant(); ++place) {
      if (node.primitive == Primitive::Constant) {
        result.push_back(number(node.dtype, node.value));
      } else if (node.primitive == Primitive::Iota) {
        result.push_back(whole(node.dtype, node.index[0].substitute(point(place, node.shape)).constant()));
      } else if (node.primitive == Primitive::Elementwise) {
        result.push_back(map(node.op, transformed(in, [&](const Given& each) { return each.at(place); }), node.dtype));
      } else {
        result.push_back(read(node, in, place));
      }
    }
    return result;
  }

  Graph& graph_;
  int64_t steps_ = 0;
};

}  // namespace

std::vector<Scalars> in_scalars(const Graph& small, Graph& graph, std::span<const Scalars> arguments) {
  return ScalarWriter(graph).run(small, arguments);
}

}  // namespace warpsmith
