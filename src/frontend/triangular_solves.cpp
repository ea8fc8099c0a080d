// Forward substitution, in blocks. It is done in float64, and only for float32 operands, so whatever order eager mode
// sums in, it has the larger error.
#include "frontend/matrices.h"
#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

constexpr int64_t kLargestTriangle = 256;

/// With its rows, or also its columns, in the opposite order.
Tensor reversed_matrix(const Tensor& x, bool columns_too) {
  Coordinates at = coordinates(x.shape());
  for (int d = x.rank() - 2; d < x.rank() - (columns_too ? 0 : 1); ++d) at[d] = x.size(d) - 1 - at[d];
  return x.view(x.shape(), at);
}

/// X, where the lower triangle of `a` times X is `b`, which has all the batch's axes.
Tensor solve_lower(const Tensor& a, const Tensor& b, bool has_unit_diagonal) {
  const auto block = [](const Tensor& x, int64_t row, int64_t rows, int64_t column, const Index& columns) {
    const Shape shape = joined({part(x.shape(), 0, x.rank() - 2), {rows, columns}});
    const Coordinates at = coordinates(shape);
    return matrix_view(x, shape, at.end()[-2] + row, at.back() + column);
  };
  const int64_t order = fixed(a.shape().back());
  std::vector<Tensor> solved;
  for (int64_t first = 0; first < order; first += kLongestSubstitution) {
    const int64_t rows = std::min(kLongestSubstitution, order - first);
    Tensor rest = block(b, first, rows, 0, b.shape().back());
    if (first > 0) {
      const Tensor left = block(a, first, rows, 0, first).to(DType::F64);
      rest = rest.to(DType::F64) - matrix_product(left, concatenate(solved, b.rank() - 2), /*tf32=*/false);
    }
    solved.push_back(by_substitution(block(a, first, rows, first, rows), rest, has_unit_diagonal, DType::F64));
  }
  return concatenate(solved, b.rank() - 2).to(b.dtype());
}

/// X, where A X = B or X A = B.
Tensor solve_triangular(const Call& c, Tensor a, Tensor b, bool upper, bool left) {
  if (a.dtype() != DType::F32 || b.dtype() != DType::F32) fail<Unsupported>("only float32 has a lowering");
  if (fixed(a.shape().back()) > kLargestTriangle)
    fail<Unsupported>("its triangle has {} rows, and the limit is {}", a.shape().back().text(), kLargestTriangle);
  b = b.expand(c.shape());
  if (b.empty()) return b;
  if (!left) {
    a = transposed_matrix(a);
    b = transposed_matrix(b);
  }
  const bool unit = c.flag("unitriangular");
  const Tensor x = upper == left
                       ? reversed_matrix(solve_lower(reversed_matrix(a, true), reversed_matrix(b, false), unit), false)
                       : solve_lower(a, b, unit);
  return left ? x : transposed_matrix(x);
}

}  // namespace

void add_triangular_solves(Table& table) {
  table.add("linalg_solve_triangular",
            [](const Call& c) { return solve_triangular(c, c["self"], c["B"], c.flag("upper"), c.flag("left")); });
  table.add("triangular_solve", [](const Call& c) -> Results {
    const bool transposes = c.flag("transpose");
    const Tensor a = transposes ? transposed_matrix(c["A"]) : c["A"];
    const Tensor copy = c["A"].expand(c.shape(1));
    if (is_empty(c.shape())) return {std::nullopt, copy};
    return {solve_triangular(c, a, c["self"], c.flag("upper") != transposes, true), copy};
  });
}

}  // namespace warpsmith::aten
