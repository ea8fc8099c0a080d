#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {}

  Graph make() {
    Extents shape;
    for (int64_t rank = 1 + pick(3); rank > 0; --rank) shape.push_back(choose<int64_t>({1, 2, 3, 4, 6, 8, 12, 17, 32}));
    shape[pick(std::ssize(shape))] *= product(shape) < 300 ? choose<int64_t>({1, 1, 8, 33, 64}) : 1;
    dtype_ = choose({DType::F32, DType::F32, DType::F32, DType::BF16, DType::F16, DType::F64, DType::I32, DType::I64});
    values_.push_back(input(shape, dtype_));
    for (int64_t steps = 1 + pick(7); steps > 0; --steps) {
      const Value value = step(pick(4) == 0 ? values_[pick(std::ssize(values_))] : values_.back());
      if (product(graph_.extents(value.node)) <= 40000) values_.push_back(value);
    }
    output(values_.back().node);
    if (pick(2) == 0) output(values_[pick(std::ssize(values_))].node);
    return graph_;
  }

 private:
  /// An exact value is the same in every precision, so comparisons on it have one right answer.
  struct Value {
    NodeId node;
    bool exact;
  };

  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  template <class T>
  T choose(std::initializer_list<T> options) {
    return options.begin()[pick(std::ssize(options))];
  }

  Shape random_strides(const Extents& shape) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (pick(4) == 0) std::ranges::shuffle(order, random_);
    Shape strides(shape.size());
    int64_t stride = 1;
    for (const size_t d : order) {
      strides[d] = stride;
      stride *= std::max<int64_t>(shape[d], 1) + (pick(12) == 0 ? 1 : 0);
    }
    return strides;
  }

  Value input(const Extents& shape, DType dtype) {
    const std::string name = "in" + std::to_string(graph_.inputs().size());
    return {graph_.input(name, dtype, to_shape(shape), random_strides(shape), pick(8) == 0 ? size_of(dtype) : 16),
            true};
  }

  void output(NodeId node) {
    graph_.output("out" + std::to_string(graph_.outputs().size()), node, random_strides(graph_.extents(node)));
  }

  /// `source`, which lacks the dimensions `axes` of `shape`, repeated along them.
  NodeId broadcast(NodeId source, const Shape& shape, const std::vector<int>& axes) {
    std::vector<Index> index = coordinates(shape);
    for (size_t n = axes.size(); n-- > 0;) index.erase(index.begin() + axes[n]);
    return graph_.view(source, shape, index);
  }

  std::vector<int> some_axes(size_t rank) {
    std::vector<int> axes;
    for (int d = 0; d < static_cast<int>(rank); ++d) {
      if (pick(2) == 0) axes.push_back(d);
    }
    return axes.empty() ? std::vector{static_cast<int>(rank) - 1} : axes;
  }

  Value step(Value x) {
    const Shape shape = graph_[x.node].shape;
    const int64_t kind = pick(shape.empty() ? 3 : 12);
    if (kind == 0) return unary(x);
    if (kind <= 2) return binary(x, shape);
    if (kind <= 5) return {view(x.node, shape), x.exact};
    if (kind <= 8) return reduction(x, shape);
    const int axis = static_cast<int>(pick(std::ssize(shape)));
    if (kind == 9) return x.exact && pick(2) == 0 ? sort(x, axis) : scan(x, axis);
    return kind == 10 ? gemm_with_input(x, shape) : lookup(x, shape, axis);
  }

  Value unary(Value x) {
    const Op op =
        is_float(dtype_) ? choose({Op::Neg, Op::Abs, Op::Tanh, Op::Sigmoid, Op::Erf}) : choose({Op::Neg, Op::Not});
    return {graph_.elementwise(op, {x.node}), x.exact && op <= Op::Not};
  }

  Value binary(Value x, const Shape& shape) {
    const std::vector<int> missing = shape.empty() || pick(2) == 0 ? std::vector<int>() : some_axes(shape.size());
    Extents extents = to_extents(shape);
    for (size_t n = missing.size(); n-- > 0;) extents.erase(extents.begin() + missing[n]);
    Value y = values_[pick(std::ssize(values_))];
    if (graph_[y.node].shape != shape) y = {broadcast(input(extents, dtype_).node, shape, missing), true};
    if (x.exact && y.exact && pick(3) == 0) {
      return {graph_.elementwise(Op::Where,
                                 {graph_.elementwise(Op::Less, {x.node, y.node}), y.node, graph_.constant(dtype_, 1)}),
              true};
    }
    const Op op = choose({Op::Add, Op::Sub, Op::Mul, Op::Maximum, is_float(dtype_) ? Op::Minimum : Op::FloorDiv});
    return {graph_.elementwise(op, {x.node, y.node}), !is_float(dtype_) || (x.exact && y.exact && op >= Op::Maximum)};
  }

  NodeId view(NodeId x, Shape shape) {
    const Shape from = shape;
    const size_t d = pick(std::ssize(shape));
    const size_t other = pick(std::ssize(shape));
    const int64_t size = shape[d].constant();
    const int64_t kind = pick(6);
    if (kind == 0) {
      const int64_t count = product(to_extents(shape));
      const int64_t part = std::gcd(count, choose<int64_t>({2, 3, 4, 24}));
      shape = pick(2) == 0 ? Shape{count / part, part} : Shape{part, count / part};
      return graph_.view(x, shape, unflatten(flatten(coordinates(shape), shape), from));
    }
    if (kind == 1) std::swap(shape[d], shape[other]);
    if (kind == 2) shape[d] = size / 2;
    if (kind == 3) shape[d] = size + 3;
    if (kind == 4 && shape.size() < 4) shape.emplace_back(3);
    std::vector<Index> index = coordinates(shape);
    if (kind == 1) std::swap(index[d], index[other]);
    if (kind == 2) index[d] = pick(2) == 0 ? index[d] * 2 : index[d] + size / 2;
    if (kind == 3) index[d] = index[d] - 2;
    if (index.size() > from.size()) index[d] = index[d] + index.back() - 1;  // a sliding window
    if (kind == 5) index[d] = size - 1 - index[d];
    index.resize(from.size());
    return graph_.view(x, shape, index, within(index[d], from[d]),
                       graph_.constant(dtype_, static_cast<double>(pick(2))));
  }

  Value reduction(Value x, const Shape& shape) {
    const std::vector<int> axes = some_axes(shape.size());
    const bool empty = product(to_extents(shape)) == 0;
    Reducer reducer =
        choose({Reducer::Sum, Reducer::Max, Reducer::Min, Reducer::ArgMax, Reducer::Softmax, Reducer::Moments});
    if (empty || (info(reducer).floats_only && !is_float(dtype_)) || (finds_index(reducer) && !x.exact))
      reducer = Reducer::Sum;
    const int field = reducer >= Reducer::ArgMax ? static_cast<int>(pick(2)) : 0;
    NodeId result = graph_.convert(Op::Cast, graph_.reduce(reducer, x.node, axes, field), dtype_);
    const bool exact = !is_float(dtype_) || (x.exact && (reducer == Reducer::Max || reducer == Reducer::Min));
    if (!exact)
      result = tamed(result, product(to_extents(shape)) / std::max<int64_t>(product(graph_.extents(result)), 1));
    if (pick(2) == 0) return {result, exact};
    return {graph_.elementwise(Op::Sub, {x.node, broadcast(result, shape, axes)}), !is_float(dtype_)};
  }

  /// Scales a long sum down, so that later steps don't magnify its rounding.
  NodeId tamed(NodeId sum, int64_t length) {
    if (!is_float(dtype_)) return sum;
    return graph_.elementwise(Op::Mul,
                              {sum, graph_.constant(dtype_, 1.0 / static_cast<double>(std::max<int64_t>(length, 1)))});
  }

  Value scan(Value x, int axis) {
    const Reducer reducer =
        choose({Reducer::Sum, Reducer::Sum, Reducer::Max, x.exact ? Reducer::ArgMin : Reducer::Min});
    const NodeId result =
        graph_.convert(Op::Cast, graph_.scan(reducer, x.node, axis, finds_index(reducer) ? 1 : 0), dtype_);
    return {tamed(result, graph_.extents(result)[axis]), !is_float(dtype_)};
  }

  Value sort(Value x, int axis) {
    const int64_t length = graph_.extents(x.node)[axis];
    const int64_t count = length > 1 && pick(2) == 0 ? 1 + pick(length) : length;
    const bool descending = pick(2) == 0;
    const auto field = static_cast<int>(pick(2));
    return {graph_.convert(Op::Cast, graph_.sort(x.node, axis, count, descending, field), dtype_), field == 0};
  }

  Value gemm_with_input(Value x, Shape shape) {
    const int64_t length = shape.back().constant();
    const int64_t columns = choose<int64_t>({1, 5, 16});
    if (product(to_extents(shape)) > 8000) return x;
    const NodeId weights = input({length, columns}, dtype_).node;
    shape.emplace_back(columns);
    const int rank = static_cast<int>(shape.size());
    std::vector<int> leading(rank - 2);
    std::iota(leading.begin(), leading.end(), 0);
    const NodeId terms =
        graph_.elementwise(Op::Mul, {broadcast(x.node, shape, {rank - 1}), broadcast(weights, shape, leading)});
    return {tamed(graph_.reduce(Reducer::Sum, terms, {rank - 2}), length), !is_float(dtype_)};
  }

  Value lookup(Value x, const Shape& shape, int axis) {
    if (shape[axis].constant() < 4) return x;
    std::vector<int> others(shape.size());
    std::iota(others.begin(), others.end(), 0);
    others.erase(others.begin() + axis);
    const NodeId places = pick(2) == 0 ? input(to_extents(shape), DType::I64).node
                                       : broadcast(input({shape[axis].constant()}, DType::I32).node, shape, others);
    std::vector<Index> index = coordinates(shape);
    index[axis] = looked_up(0, shape[axis]);
    if (pick(2) == 0) return {graph_.gather(x.node, {places}, {shape[axis]}, index), x.exact};
    const auto reducer = choose<std::optional<Reducer>>({std::nullopt, Reducer::Sum, Reducer::Max});
    const NodeId result =
        graph_.scatter(reducer, input(to_extents(shape), dtype_).node, x.node, {places}, {shape[axis]}, index);
    return reducer == Reducer::Sum ? Value{tamed(result, shape[axis].constant()), !is_float(dtype_)}
                                   : Value{result, x.exact};
  }

  std::mt19937 random_;
  Graph graph_;
  DType dtype_ = DType::F32;
  std::vector<Value> values_;
};

/// `--gtest_random_seed=N` tries other graphs.
TEST(RandomGraphs, AgreeWithTheEvaluatorUnderRandomPlans) {
  const unsigned first = 1000 * GTEST_FLAG_GET(random_seed);
  for (unsigned seed = first; seed < first + 150; ++seed) {
    const Graph graph = RandomGraph(seed).make();
    std::string plans;
    try {
      Planning planning = plan_graph(graph, tested_target({}));
      std::mt19937 random(seed);
      for (Planning::Task& task : planning.tasks) {
        task.chosen = random() % task.plans.size();
        plans += task.plans[task.chosen].description() + "\n";
      }
      const Schedule schedule = parse_schedule(to_text(planning.schedule()));
      EXPECT_EQ(disagreement(graph, schedule, seed, tested_target({})), "") << "seed " << seed << "\n"
                                                                            << to_text(graph) << plans;
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what() << "\n" << to_text(graph) << plans;
    }
  }
}

}  // namespace
}  // namespace warpsmith
