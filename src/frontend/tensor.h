#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace warpsmith::aten {

using Axes = std::vector<int>;
using Coordinates = std::vector<Index>;

/// The number that a size stands for; Unsupported if it is symbolic.
int64_t fixed(const Index& size);
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// first, first + 1, ..., last - 1.
Axes axis_range(int first, int last);
/// Items first to last - 1, or to the end.
std::vector<Index> part(const std::vector<Index>& items, size_t first, size_t last = SIZE_MAX);
std::vector<Index> joined(std::initializer_list<std::vector<Index>> parts);

/// A node of a graph, with the broadcasting and shape helpers that lowerings are written in.
class Tensor {
 public:
  Tensor(Graph& graph, NodeId node) : graph_(&graph), node_(node) {}

  Graph& graph() const { return *graph_; }
  NodeId id() const { return node_; }
  Node node() const { return (*graph_)[node_]; }
  DType dtype() const { return (*graph_)[node_].dtype; }
  Shape shape() const { return (*graph_)[node_].shape; }
  int rank() const { return static_cast<int>((*graph_)[node_].shape.size()); }
  Index size(int axis) const { return (*graph_)[node_].shape.at(axis); }
  /// The number of elements that a reduction over `axes` takes in.
  Index count(const Axes& axes) const;
  bool empty() const { return is_empty((*graph_)[node_].shape); }

  /// A 0-d constant of this tensor's type.
  Tensor constant(double value) const;
  /// `value` at each of this tensor's coordinates, or 0-d if it uses none, in this tensor's type.
  Tensor number(const Index& value) const;
  /// Converts without the need to round.
  Tensor to(DType dtype) const;
  /// By Op::RoundTo or Op::Bitcast.
  Tensor convert(Op op, DType dtype) const { return {*graph_, graph_->convert(op, node_, dtype)}; }
  /// In the type that arithmetic is done in, so that a composite operator's steps lose nothing if they reach memory.
  Tensor wide() const { return to(compute_type(dtype())); }

  Tensor view(const Shape& shape, const Coordinates& index) const;
  /// A view that is `otherwise`, which is broadcast, wherever `valid` is 0.
  Tensor view(const Shape& shape, const Coordinates& index, const Index& valid, const Tensor& otherwise) const;
  Tensor expand(const Shape& shape) const;
  Tensor reshape(const Shape& shape) const;
  Tensor permute(const Axes& order) const;
  /// Undoes a reduction over `axes` of a tensor of `shape`, by repeating along them.
  Tensor spread(const Shape& shape, const Axes& axes) const;
  /// Lays this tensor's axes along those of `shape` from `first` on, and repeats along the others.
  Tensor along(const Shape& shape, int first) const;

  Tensor reduce(Reducer reducer, const Axes& axes, int field = 0, bool tf32 = false) const;
  Tensor sum(const Axes& axes, bool tf32 = false) const { return reduce(Reducer::Sum, axes, 0, tf32); }
  Tensor mean(const Axes& axes) const;

 private:
  Graph* graph_;
  NodeId node_;
};

Tensor constant(Graph& graph, DType dtype, double value);
Tensor iota(Graph& graph, DType dtype, const Shape& shape, const Index& value);

/// A tensor, or a number that takes the type of the tensor beside it.
struct Term {
  Term(const Tensor& value) : tensor(value) {}
  Term(double value) : number(value) {}
  std::optional<Tensor> tensor;
  double number = 0;
};

/// These broadcast. The operands of one operator have one type.
Tensor map(Op op, const Tensor& a);
Tensor map(Op op, const Term& a, const Term& b);
Tensor where(const Tensor& condition, const Term& a, const Term& b);

inline Tensor operator-(const Tensor& a) { return map(Op::Neg, a); }
inline Tensor operator!(const Tensor& a) { return map(Op::Not, a); }
inline Tensor operator+(const Term& a, const Term& b) { return map(Op::Add, a, b); }
inline Tensor operator-(const Term& a, const Term& b) { return map(Op::Sub, a, b); }
inline Tensor operator*(const Term& a, const Term& b) { return map(Op::Mul, a, b); }
inline Tensor operator/(const Term& a, const Term& b) { return map(Op::Div, a, b); }
inline Tensor operator&(const Term& a, const Term& b) { return map(Op::And, a, b); }
inline Tensor operator|(const Term& a, const Term& b) { return map(Op::Or, a, b); }
inline Tensor operator<(const Term& a, const Term& b) { return map(Op::Less, a, b); }
inline Tensor operator>(const Term& a, const Term& b) { return map(Op::Less, b, a); }
inline Tensor operator<=(const Term& a, const Term& b) { return map(Op::LessEqual, a, b); }
inline Tensor operator>=(const Term& a, const Term& b) { return map(Op::LessEqual, b, a); }
inline Tensor equals(const Term& a, const Term& b) { return map(Op::Equal, a, b); }
inline Tensor differs(const Term& a, const Term& b) { return map(Op::NotEqual, a, b); }
inline Tensor maximum(const Term& a, const Term& b) { return map(Op::Maximum, a, b); }
inline Tensor minimum(const Term& a, const Term& b) { return map(Op::Minimum, a, b); }
inline Tensor abs(const Tensor& a) { return map(Op::Abs, a); }
inline Tensor exp(const Tensor& a) { return map(Op::Exp, a); }
inline Tensor log(const Tensor& a) { return map(Op::Log, a); }
inline Tensor sigmoid(const Tensor& a) { return map(Op::Sigmoid, a); }
inline Tensor tanh(const Tensor& a) { return map(Op::Tanh, a); }
inline Tensor reciprocal(const Tensor& a) { return map(Op::Reciprocal, a); }

Tensor concatenate(std::span<const Tensor> pieces, int axis);

/// `a` times `factor`, with no node for a factor of 1.
Tensor scaled(const Tensor& a, double factor);
/// `a` to a fixed power, by multiplication or a root where eager PyTorch does so.
Tensor power(const Tensor& a, double exponent);

/// The two fields of Reducer::Softmax over `axes`, in the compute type.
struct SoftmaxFields {
  SoftmaxFields(const Tensor& x, const Axes& axes);
  Tensor log_sum_exp() const;
  Tensor max;
  Tensor sum;
};

/// In the compute type. A row that is all minus infinity gives NaN, or zeros if `safe`.
Tensor softmax(const Tensor& x, const Axes& axes, bool safe);

}  // namespace warpsmith::aten
