#include "apps/solve/small_matrix.h"

#include <algorithm>

namespace warpsmith::solve {

SmallMatrix::SmallMatrix(int row_count, int column_count, const std::function<Value(int, int)>& element)
    : rows(row_count), columns(column_count) {
  for (int n = 0; n < rows * columns; ++n) elements.push_back(element(n / columns, n % columns));
}

SmallMatrix SmallMatrix::transposed() const {
  return {columns, rows, [&](int i, int j) { return (*this)(j, i); }};
}

SmallMatrix SmallMatrix::part(int first, int row_count, int column_count) const {
  return {row_count, column_count, [&](int i, int j) { return elements[first + i * column_count + j]; }};
}

SmallMatrix SmallMatrix::padded(int row_count, int column_count) const {
  return {row_count, column_count, [&](int i, int j) { return i < rows && j < columns ? (*this)(i, j) : Value(); }};
}

SmallMatrix SmallMatrix::each(const std::function<Value(const Value&)>& change) const {
  return {rows, columns, [&](int i, int j) { return (*this)(i, j) ? change((*this)(i, j)) : Value(); }};
}

SmallMatrix SmallMatrix::diagonal() const {
  return {rows, 1, [&](int i, int) { return (*this)(i, i); }};
}

SmallMatrix SmallMatrix::plus_diagonal(const SmallMatrix& column) const {
  return *this + SmallMatrix(rows, columns, [&](int i, int j) { return i == j ? column(i) : Value(); });
}

SmallMatrix SmallMatrix::packed() const {
  std::vector<Value> lower;
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j <= i; ++j) lower.push_back((*this)(i, j));
  }
  return SmallMatrix(lower);
}

SmallMatrix SmallMatrix::unpacked(int first, int size) const {
  return {size, size, [&](int i, int j) { return j <= i ? elements[first + triangle(i) + j] : Value(); }};
}

SmallMatrix SmallMatrix::mirrored() const {
  return {rows, columns, [&](int i, int j) { return (*this)(std::max(i, j), std::min(i, j)); }};
}

SmallMatrix operator+(const SmallMatrix& a, const SmallMatrix& b) {
  if (a.elements.empty() || b.elements.empty()) return a.elements.empty() ? b : a;
  return {a.rows, a.columns, [&](int i, int j) { return a(i, j) + b(i, j); }};
}

SmallMatrix operator-(const SmallMatrix& a, const SmallMatrix& b) {
  return {a.rows, a.columns, [&](int i, int j) { return a(i, j) - b(i, j); }};
}

SmallMatrix operator*(const SmallMatrix& a, const SmallMatrix& b) {
  return {a.rows, b.columns, [&](int i, int j) {
            Value sum;
            for (int k = 0; k < a.columns; ++k) sum = sum + a(i, k) * b(k, j);
            return sum;
          }};
}

SmallMatrix operator*(const Value& factor, const SmallMatrix& a) {
  return a.each([&](const Value& element) { return factor * element; });
}

Value dot(const SmallMatrix& a, const SmallMatrix& b) { return (a.transposed() * b)(0); }

SmallMatrix stacked(const std::vector<SmallMatrix>& parts) {
  std::vector<Value> all;
  for (const SmallMatrix& part : parts) all.insert(all.end(), part.elements.begin(), part.elements.end());
  return SmallMatrix(all);
}

SmallMatrix inverse_cholesky(const SmallMatrix& a, const SmallMatrix& scale) {
  const int size = a.rows;
  SmallMatrix factor = a;  // with the reciprocals of its diagonal
  SmallMatrix inverse = SmallMatrix().padded(size, size);
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j <= i; ++j) {
      Value rest = a(i, j);
      for (int k = 0; k < j; ++k) rest = rest - factor(i, k) * factor(j, k);
      const auto pivot = [&] { return where(scale(i) * (4 * epsilon_of(scale(i).dtype())) < rest, rest, scale(i)); };
      factor.elements[i * size + j] = j < i ? rest * factor(j, j) : map(Op::Rsqrt, pivot());
    }
    inverse.elements[i * size + i] = factor(i, i);
    for (int j = 0; j < i; ++j) {
      Value sum;
      for (int k = j; k < i; ++k) sum = sum + factor(i, k) * inverse(k, j);
      inverse.elements[i * size + j] = -(sum * factor(i, i));
    }
  }
  return inverse;
}

}  // namespace warpsmith::solve
