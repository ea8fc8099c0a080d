#include "frontend/matrices.h"

#include "frontend/loop_writer.h"

namespace warpsmith::aten {

Tensor matrix_view(const Tensor& x, const Shape& shape, const Index& row, const Index& column, const Index& valid) {
  return x.view(shape, joined({part(coordinates(x.shape()), 0, x.rank() - 2), {row, column}}), valid, x.constant(0));
}

Tensor transposed_matrix(const Tensor& x) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return x.permute(order);
}

Tensor row_products(const Tensor& a, const Tensor& b, bool tf32) {
  const auto with_axis = [](const Tensor& x, size_t place) {
    return x.reshape(joined({part(x.shape(), 0, place), {1}, part(x.shape(), place)}));
  };
  const Tensor terms = with_axis(a, a.rank() - 1) * with_axis(b, b.rank() - 2);
  return terms.sum({terms.rank() - 1}, tf32);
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

Tensor by_substitution(const Tensor& a, const Tensor& b, bool has_unit_diagonal, DType working) {
  const int64_t order = fixed(a.shape().back());
  const int rows = b.rank() - 2;
  // The steps turn the right sides into the solution, a row at a time.
  LoopWriter loop(b.to(working), order, /*finite=*/false);
  const Tensor& known = loop.state();
  const auto row_of_a = [&](bool only_diagonal) {
    const Shape shape = joined({{order}, part(a.shape(), 0, a.rank() - 2), {only_diagonal ? 1 : order, 1}});
    const Coordinates at = coordinates(shape);
    const Index column = only_diagonal ? at[0] : at.end()[-2];
    return loop.slice(a.view(shape, joined({part(at, 1, a.rank() - 1), {at[0], column}}))).to(working);
  };
  const auto sum_where = [&](const Tensor& counts, const Tensor& x) {
    return where(counts, x, 0).sum({rows}).reshape(joined({part(x.shape(), 0, rows), {1, x.shape().back()}}));
  };
  const Tensor step = loop.slice(iota(a.graph(), DType::I32, {order}, coordinates({order})[0]).expand({order}));
  const Tensor place = iota(known.graph(), DType::I32, known.shape(), coordinates(known.shape())[rows]);
  Tensor solved = sum_where(equals(place, step), known) - sum_where(place < step, row_of_a(false) * known);
  if (!has_unit_diagonal) solved = solved / row_of_a(true);
  return loop.finish({where(equals(place, step), solved, known)})[0];
}

}  // namespace warpsmith::aten
