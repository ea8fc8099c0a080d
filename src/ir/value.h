// The notation that the rules of differentiation are written in.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace warpsmith::autodiff {

/// A node of a graph, or a symbolic zero, which arithmetic drops and the methods below pass on.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  /// False for the symbolic zero.
  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  Node node() const { return (*graph_)[id_]; }
  DType dtype() const { return (*graph_)[id_].dtype; }
  Shape shape() const { return (*graph_)[id_].shape; }
  Value operand(size_t n) const { return {*graph_, (*graph_)[id_].operands[n]}; }
  bool is(Primitive primitive) const { return *this && (*graph_)[id_].primitive == primitive; }
  bool is(Op op) const { return is(Primitive::Elementwise) && (*graph_)[id_].op == op; }
  /// A 0-d constant of this value's type.
  Value constant(double number) const { return {*graph_, graph_->constant(dtype(), number)}; }

  Value to(DType dtype) const;
  /// Itself if it has that shape, or else a 0-d value repeated.
  Value filling(const Shape& shape) const;
  /// A view that is 0 wherever `valid` is.
  Value view(const Shape& shape, const std::vector<Index>& index, const Index& valid = 1) const;
  /// Undoes a reduction over `axes` of a tensor of `shape`, by repeating along them.
  Value spread(const Shape& shape, const std::vector<int>& axes) const;
  /// The sum over every axis from `first` on.
  Value sum_from(size_t first, bool tf32 = false) const;
  /// For each entry of the node `ragged`, this value at its row, or 0 if it is in none.
  Value at_rows(const Node& ragged) const;
  /// For each update of the node `scatter`, this value at its destination, or 0 if it goes nowhere.
  Value at_destinations(const Node& scatter) const;

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = -1;
};

/// A value, or a number that takes the type of the value beside it.
struct Operand {
  Operand(const Value& given) : value(given) {}
  Operand(double given) : number(given) {}
  bool is_zero() const { return !value && !number; }
  Value value;
  std::optional<double> number;
};

/// A node like `node` with `first` for its first operands, and 0 for each symbolic zero among them.
Value like(Graph& graph, Node node, const std::vector<Value>& first);

Value map(Op op, const Value& a);
Value map(Op op, const Operand& a, const Operand& b);
Value where(const Value& condition, const Operand& a, const Operand& b);
Value operator-(const Value& a);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
inline Value operator&(const Value& a, const Value& b) { return map(Op::And, a, b); }
inline Value operator|(const Value& a, const Value& b) { return map(Op::Or, a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return map(Op::Less, a, b); }
inline Value operator<=(const Operand& a, const Operand& b) { return map(Op::LessEqual, a, b); }
inline Value equals(const Operand& a, const Operand& b) { return map(Op::Equal, a, b); }
inline Value is_nan(const Value& a) { return map(Op::NotEqual, a, a); }

}  // namespace warpsmith::autodiff
