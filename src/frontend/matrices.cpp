#include "frontend/matrices.h"

namespace warpsmith::aten {
namespace {

/// The inverse of [[A, 0], [C, D]] is [[inv(A), 0], [-inv(D) C inv(A), inv(D)]]. `blocks` has each inv(A) and inv(D).
Tensor corners_of_inverse(const Tensor& a, const Tensor& blocks) {
  const Shape batch = part(a.shape(), 0, a.rank() - 2);
  const int64_t order = fixed(a.shape().back());
  const int64_t width = fixed(blocks.shape().back());
  const int64_t pairs = (order + width - 1) / (2 * width);  // that have a D
  const Shape space = joined({batch, {pairs, width, width, width}});
  const Coordinates at = part(coordinates(space), batch.size());
  const Index top = at[0] * (2 * width);
  const Index row = top + width + at[1];
  const Index &column = at[2], &depth = at[3];
  const Tensor c_by_a = partial_dot(matrix_view(a, space, row, top + depth, less(row, order)),
                                    matrix_view(blocks, space, top + depth, column), less_equal(column, depth));
  const Coordinates in_pair = part(coordinates(space), 0, batch.size() + 1);
  return 0 - partial_dot(matrix_view(blocks, space, row, depth, less(row, order)),
                         c_by_a.view(space, joined({in_pair, {depth, column}})), less_equal(depth, at[1]));
}

}  // namespace

Tensor matrix_view(const Tensor& x, const Shape& shape, const Index& row, const Index& column, const Index& valid) {
  return x.view(shape, joined({part(coordinates(x.shape()), 0, x.rank() - 2), {row, column}}), valid, x.constant(0));
}

Tensor transposed_matrix(const Tensor& x) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return x.permute(order);
}

Tensor partial_dot(const Tensor& a, const Tensor& b, const Index& counts) {
  return where(iota(a.graph(), DType::Bool, a.shape(), counts), a * b, 0).sum({a.rank() - 1});
}

Tensor with_blocks_paired(const Tensor& blocks, const Tensor& corners) {
  const int64_t width = fixed(blocks.shape().back());
  const size_t batch = blocks.rank() - 2;
  const Shape shape = joined({part(blocks.shape(), 0, batch + 1), {2 * width}});
  const Coordinates at = coordinates(shape);
  const Index &i = at[batch], &j = at.back();
  const Index half = i / width % 2;
  return corners.view(shape, joined({part(at, 0, batch), {i / (2 * width), i % width, j % width}}),
                      less(j / width, half), matrix_view(blocks, shape, i, j % width, equal(j / width, half)));
}

Tensor triangle_inverse(const Tensor& a, bool has_unit_diagonal) {
  const Shape shape = joined({part(a.shape(), 0, a.rank() - 1), {1}});
  const Index row = coordinates(shape)[a.rank() - 2];
  Tensor blocks = has_unit_diagonal ? a.constant(1).expand(shape) : reciprocal(matrix_view(a, shape, row, row));
  while (fixed(blocks.shape().back()) < fixed(a.shape().back()))
    blocks = with_blocks_paired(blocks, corners_of_inverse(a, blocks));
  return blocks;
}

}  // namespace warpsmith::aten
