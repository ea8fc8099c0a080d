#include "frontend/tensor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/lower.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

std::vector<Index> without_axes(const std::vector<Index>& items, const Axes& axes) {
  std::vector<Index> kept;
  for (size_t d = 0; d < items.size(); ++d) {
    if (std::ranges::count(axes, static_cast<int>(d)) == 0) kept.push_back(items[d]);
  }
  return kept;
}

double reduction_of_nothing(Reducer reducer, int field) {
  switch (reducer) {
    case Reducer::Sum:
      return 0;
    case Reducer::Prod:
      return 1;
    case Reducer::Softmax:
      return field == 0 ? -INFINITY : 0;
    case Reducer::Moments:
      return field == 0 ? NAN : 0;
    default:
      fail<Unsupported>("an extreme of no elements is undefined");
  }
}

/// Sums and products of bools are disjunctions and conjunctions.
Op logical_form(Op op) {
  if (op == Op::Add || op == Op::Maximum) return Op::Or;
  if (op == Op::Mul || op == Op::Minimum) return Op::And;
  return op;
}

Tensor broadcast_map(Op op, const std::vector<Tensor>& operands) {
  Shape shape;
  for (const Tensor& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  std::vector<NodeId> nodes;
  for (const Tensor& operand : operands) nodes.push_back((operand.rank() == 0 ? operand : operand.expand(shape)).id());
  Graph& graph = operands[0].graph();
  return {graph, graph.elementwise(op, std::move(nodes))};
}

Tensor tensor_of(const Term& term, const Term& beside) {
  ensure(term.tensor || beside.tensor, "two numbers have no type to take");
  return term.tensor ? *term.tensor : beside.tensor->constant(term.number);
}

}  // namespace

int64_t fixed(const Index& size) {
  if (!size.is_constant()) fail<Unsupported>("the size {} must be a number here", size.text());
  return size.constant();
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t d = 0; d < b.size(); ++d) {
    Index& size = shape[a.size() - b.size() + d];
    if (size.is(1)) size = b[d];
  }
  return shape;
}

Axes axis_range(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::vector<Index> part(const std::vector<Index>& items, size_t first, size_t last) {
  last = std::min(last, items.size());
  return {items.begin() + std::min(first, last), items.begin() + last};
}

std::vector<Index> joined(std::initializer_list<std::vector<Index>> parts) {
  std::vector<Index> all;
  for (const auto& items : parts) all.insert(all.end(), items.begin(), items.end());
  return all;
}

Tensor constant(Graph& graph, DType dtype, double value) {
  if (is_float(dtype)) return {graph, graph.constant(dtype, value)};
  if (dtype == DType::Bool) return {graph, graph.integer_constant(dtype, value != 0)};
  if (!(std::abs(value) < 0x1p63)) fail<Unsupported>("{} is not a value of type {}", value, name_of(dtype));
  return {graph, graph.integer_constant(dtype, wrap_to(dtype, static_cast<int64_t>(value)))};
}

Tensor iota(Graph& graph, DType dtype, const Shape& shape, const Index& value) {
  if (!value.is_constant()) return {graph, graph.iota(dtype, shape, value)};
  if (is_float(dtype)) return constant(graph, dtype, round_to(dtype, static_cast<double>(value.constant())));
  return {graph, graph.integer_constant(dtype, wrap_to(dtype, value.constant()))};
}

Index Tensor::count(const Axes& axes) const {
  Index total = 1;
  for (const int axis : axes) total = total * size(axis);
  return total;
}

Tensor Tensor::constant(double value) const { return aten::constant(*graph_, dtype(), value); }

Tensor Tensor::number(const Index& value) const { return iota(*graph_, dtype(), shape(), value); }

Tensor Tensor::to(DType type) const {
  // The GPU makes 0 of a float32 NaN here and not of a float64 one, and the reference can't tell the two apart.
  if (dtype() == DType::F64 && (type == DType::I8 || type == DType::I16 || type == DType::I32))
    return {*graph_, graph_->convert(Op::Cast, where(equals(*this, *this), *this, 0).id(), type)};
  return type == dtype() ? *this : Tensor(*graph_, graph_->convert(Op::Cast, node_, type));
}

Tensor Tensor::view(const Shape& shape, const Coordinates& index) const {
  if (empty() || is_empty(shape)) return {*graph_, graph_->view(constant(0).id(), shape, {})};
  return {*graph_, graph_->view(node_, shape, index)};
}

Tensor Tensor::view(const Shape& shape, const Coordinates& index, const Index& valid, const Tensor& otherwise) const {
  if (empty() || is_empty(shape) || valid.is(0)) return otherwise.expand(shape);
  if (valid.is(1)) return view(shape, index);
  const Tensor filler = otherwise.rank() == 0 ? otherwise : otherwise.expand(shape);
  return {*graph_, graph_->view(node_, shape, index, valid, filler.id())};
}

Tensor Tensor::expand(const Shape& shape) const { return along(shape, static_cast<int>(shape.size()) - rank()); }

Tensor Tensor::along(const Shape& shape, int first) const {
  if (shape == this->shape()) return *this;
  ensure(first >= 0 && first + rank() <= static_cast<int>(shape.size()), "a broadcast drops an axis");
  Coordinates index = part(coordinates(shape), first, first + rank());
  for (int d = 0; d < rank(); ++d) {
    if (size(d).is(1)) index[d] = 0;
  }
  return view(shape, index);
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Shape from = this->shape();
  if (shape == from) return *this;
  if (empty()) return view(shape, {});
  // Each run of axes with the same count on both sides maps by itself, which keeps the index expressions short.
  const Coordinates at = coordinates(shape);
  Coordinates index;
  for (size_t i = 0, j = 0; i < from.size();) {
    size_t i_end = i + 1;
    size_t j_end = j;
    while (true) {
      const Index have = element_count(part(from, i, i_end));
      const Index want = element_count(part(shape, j, j_end));
      if (have == want || (i_end == from.size() && j_end == shape.size())) break;
      const bool short_of_source = i_end < from.size() && usual(have) < usual(want);
      ++(short_of_source || j_end == shape.size() ? i_end : j_end);
    }
    index = joined({index, unflatten(flatten(part(at, j, j_end), part(shape, j, j_end)), part(from, i, i_end))});
    i = i_end;
    j = j_end;
  }
  return view(shape, index);
}

Tensor Tensor::permute(const Axes& order) const {
  Shape shape;
  for (const int axis : order) shape.push_back(size(axis));
  const Coordinates at = coordinates(shape);
  Coordinates index(order.size());
  for (size_t d = 0; d < order.size(); ++d) index[order[d]] = at[d];
  return view(shape, index);
}

Tensor Tensor::spread(const Shape& shape, const Axes& axes) const {
  return reshape(without_axes(shape, axes)).view(shape, without_axes(coordinates(shape), axes));
}

Tensor Tensor::reduce(Reducer reducer, const Axes& axes, int field, bool tf32) const {
  const Shape kept = without_axes(shape(), axes);
  if (empty()) {
    const double value = is_empty(kept) ? 0 : reduction_of_nothing(reducer, field);
    return aten::constant(*graph_, field_type(reducer, field, dtype()), value).expand(kept);
  }
  if (count(axes).is(1) && reducer <= Reducer::Min) return reshape(kept);
  if (axes.empty()) return reshape(joined({kept, {1}})).reduce(reducer, {rank()}, field);
  if (dtype() == DType::Bool) {
    const Tensor reduced = to(DType::U8).reduce(reducer == Reducer::Sum ? Reducer::Max : reducer, axes, field);
    return field == 0 ? reduced.to(DType::Bool) : reduced;
  }
  return {*graph_, graph_->reduce(reducer, node_, axes, field, tf32)};
}

Tensor Tensor::mean(const Axes& axes) const {
  const Tensor total = wide().sum(axes);
  return total / total.number(count(axes));
}

Tensor map(Op op, const Tensor& a) { return broadcast_map(op, {a}); }

Tensor map(Op op, const Term& a, const Term& b) {
  const Tensor left = tensor_of(a, b);
  const Tensor right = tensor_of(b, a);
  if (left.dtype() != DType::Bool) return broadcast_map(op, {left, right});
  op = logical_form(op);
  if (info(op).takes != OpInfo::Takes::Numbers) return broadcast_map(op, {left, right});
  return broadcast_map(op, {left.to(DType::U8), right.to(DType::U8)}).to(DType::Bool);
}

Tensor where(const Tensor& condition, const Term& a, const Term& b) {
  return broadcast_map(Op::Where, {condition, tensor_of(a, b), tensor_of(b, a)});
}

// Halves the list at each step, so that an element of many pieces is found after few tests.
Tensor concatenate(std::span<const Tensor> pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  const Tensor low = concatenate(pieces.first(pieces.size() / 2), axis);
  const Tensor high = concatenate(pieces.subspan(pieces.size() / 2), axis);
  Shape shape = low.shape();
  shape[axis] = low.size(axis) + high.size(axis);
  const Coordinates at = coordinates(shape);
  Coordinates shifted = at;
  shifted[axis] = at[axis] - low.size(axis);
  const Index in_low = less(at[axis], low.size(axis));
  return low.view(shape, at, in_low, high.view(shape, shifted, negate(in_low), high.constant(0)));
}

Tensor scaled(const Tensor& a, double factor) { return factor == 1 ? a : a * factor; }

Tensor power(const Tensor& a, double exponent) {
  if (exponent == 0) return a.constant(1).expand(a.shape());
  if (exponent == 1) return a;
  if (exponent == 2) return a * a;
  if (exponent == 3) return a * a * a;
  if (is_float(a.dtype())) {
    if (exponent == 0.5) return map(Op::Sqrt, a);
    if (exponent == -0.5) return map(Op::Rsqrt, a);
    if (exponent == -1) return reciprocal(a);
    if (exponent == -2) return reciprocal(a * a);
  }
  return map(Op::Pow, a, exponent);
}

SoftmaxFields::SoftmaxFields(const Tensor& x, const Axes& axes)
    : max(x.wide().reduce(Reducer::Softmax, axes, 0)), sum(x.wide().reduce(Reducer::Softmax, axes, 1)) {}

Tensor SoftmaxFields::log_sum_exp() const { return where(equals(max, INFINITY), max, max + log(sum)); }

Tensor softmax(const Tensor& x, const Axes& axes, bool safe) {
  const SoftmaxFields row(x, axes);
  Tensor top = row.max;
  Tensor scale = reciprocal(row.sum);
  if (safe) {
    const Tensor blank = equals(row.max, -INFINITY);
    top = where(blank, 0, top);
    scale = where(blank, 0, scale);
  }
  return exp(x.wide() - top.spread(x.shape(), axes)) * scale.spread(x.shape(), axes);
}

}  // namespace warpsmith::aten
