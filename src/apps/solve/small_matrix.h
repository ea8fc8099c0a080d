#pragma once

#include <functional>
#include <vector>

#include "ir/value.h"

namespace warpsmith::solve {

using autodiff::Value;

/// A matrix with a node for each element, so that a thread holds it in registers and its zeros cost nothing.
struct SmallMatrix {
  int rows = 0;
  int columns = 0;
  std::vector<Value> elements;  // row-major

  SmallMatrix() = default;
  SmallMatrix(int row_count, int column_count, const std::function<Value(int, int)>& element);
  /// A column.
  explicit SmallMatrix(std::vector<Value> all)
      : rows(static_cast<int>(all.size())), columns(1), elements(std::move(all)) {}

  const Value& operator()(int row, int column = 0) const { return elements[row * columns + column]; }
  SmallMatrix transposed() const;
  /// Its elements from `first` on, as a matrix of that shape.
  SmallMatrix part(int first, int row_count, int column_count = 1) const;
  /// With zeros below and to the right.
  SmallMatrix padded(int row_count, int column_count) const;
  /// `change` of each element that is not a zero.
  SmallMatrix each(const std::function<Value(const Value&)>& change) const;
  SmallMatrix diagonal() const;
  SmallMatrix plus_diagonal(const SmallMatrix& column) const;
  /// The lower triangle as a column, and the triangular matrix of a column's elements from `first` on.
  SmallMatrix packed() const;
  SmallMatrix unpacked(int first, int size) const;
  SmallMatrix mirrored() const;
};

constexpr int triangle(int size) { return size * (size + 1) / 2; }

SmallMatrix operator+(const SmallMatrix& a, const SmallMatrix& b);
SmallMatrix operator-(const SmallMatrix& a, const SmallMatrix& b);
SmallMatrix operator*(const SmallMatrix& a, const SmallMatrix& b);
SmallMatrix operator*(const Value& factor, const SmallMatrix& a);
Value dot(const SmallMatrix& a, const SmallMatrix& b);
/// All their elements as one column.
SmallMatrix stacked(const std::vector<SmallMatrix>& parts);

/// The inverse of the Cholesky factor, from the lower triangle. A pivot that rounding has left with nothing of its
/// `scale`, which is positive, takes that instead, so the result is always finite and of full rank.
SmallMatrix inverse_cholesky(const SmallMatrix& a, const SmallMatrix& scale);

}  // namespace warpsmith::solve
