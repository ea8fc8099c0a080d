// Substitution takes a step for each row. Here the triangle is inverted by recursive doubling, in two GEMMs for each
// doubling, and one more GEMM applies the inverse. That alone can lose digits that substitution keeps, so it is all
// done in float64, and only for float32 operands.
#include <cmath>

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

/// Where substitution meets an infinite coefficient or a zero pivot, it multiplies one finished unknown by infinity. An
/// inverse would multiply each of that unknown's terms, and give NaN. So the solve takes their signs in their place,
/// and the first one's infinity is put in afterwards.
class Singularities {
 public:
  Singularities(const Tensor& a, bool has_unit_diagonal)
      : order_(a.shape().back()), infinities_(a), regular_(a), first_(a) {
    const Coordinates at = part(coordinates(a.shape()), a.rank() - 2);
    const auto only = [&](const Index& valid, double otherwise) {
      return a.view(a.shape(), coordinates(a.shape()), valid, a.constant(otherwise));
    };
    const Tensor below = only(less(at[1], at[0]), 0);
    infinities_ = where(equals(abs(below), INFINITY), below, 0);
    if (has_unit_diagonal) {
      regular_ = only(less(at[1], at[0]), 1);
    } else {
      const Tensor pivots = only(equal(at[1], at[0]), 1);
      infinities_ = where(equals(pivots, 0), -reciprocal(pivots), infinities_);
      regular_ = only(less_equal(at[1], at[0]), 1);
    }
    regular_ = where(equals(infinities_, 0), regular_, map(Op::CopySign, 1, regular_)).to(DType::F64);
    first_ = abs(infinities_).reduce(Reducer::ArgMax, {a.rank() - 2, a.rank() - 1}, 1);
  }

  const Tensor& regular() const { return regular_; }

  /// The true solution, from the regular triangle's inverse and its solution `x`.
  Tensor put_into(const Tensor& x, const Tensor& inverse) const {
    const Shape shape = x.shape();
    const Coordinates at = part(coordinates(shape), x.rank() - 2);
    const Index place = looked_up(0, order_ * order_);
    const Shape one_column = joined({first_.shape(), {order_, 1}});
    const Index row = coordinates(one_column)[first_.rank()];
    const Tensor infinity = by_first(infinities_, one_column, place / order_, place % order_);
    const Tensor weight = by_first(inverse, one_column, row, place / order_);
    const Tensor is_reached = differs(infinity, 0) & reaches(one_column, row);
    const Tensor rows = iota(x.graph(), DType::I64, one_column, row);
    const Tensor factor = where(rows < first_nan(weight).along(one_column, 0), weight * infinity.to(DType::F64), NAN);
    return where(is_reached.expand(shape), x - factor.to(x.dtype()) * by_first(x, shape, place % order_, at[1]), x);
  }

 private:
  /// An element of each matrix of `source`, at coordinates that look up the first singularity's place.
  Tensor by_first(const Tensor& source, const Shape& shape, const Index& row, const Index& column) const {
    const Shape batch = part(shape, 0, shape.size() - 2);
    const Coordinates index = joined({part(coordinates(shape), 0, batch.size()), {row, column}});
    const NodeId places = first_.expand(batch).along(shape, 0).id();
    return {source.graph(), source.graph().gather(source.id(), {places}, {order_ * order_}, index)};
  }

  /// Whether `row` is the first singularity's or a later one.
  Tensor reaches(const Shape& shape, const Index& row) const {
    return first_.along(shape, 0) < iota(first_.graph(), DType::I64, shape, (row + 1) * order_);
  }

  /// The first row in which infinities of both signs meet, or one meets a zero. `weight` has each row's sign.
  Tensor first_nan(const Tensor& weight) const {
    const Shape shape = regular_.shape();
    const Coordinates at = part(coordinates(shape), first_.rank());
    const Tensor term = regular_ * matrix_view(weight, shape, at[1], 0);
    const Tensor agrees = term * matrix_view(regular_, shape, at[0], at[0]) * weight < 0;
    const Tensor is_infinite = reaches(shape, at[1]) & iota(weight.graph(), DType::Bool, shape, less(at[1], at[0]));
    const Tensor rows = iota(weight.graph(), DType::I64, shape, at[0]);
    return where(is_infinite & !agrees, rows, rows.number(order_))
        .reduce(Reducer::Min, {first_.rank(), first_.rank() + 1});
  }

  Index order_;
  Tensor infinities_;  // what multiplies an unknown on the left side, at each singularity; otherwise 0
  Tensor regular_;
  Tensor first_;  // its row-major place
};

/// X, where the lower triangle of `a` times X is `b`, which has all the batch's axes.
Tensor solve_lower(const Tensor& a, const Tensor& b, bool has_unit_diagonal) {
  const Singularities singularities(a, has_unit_diagonal);
  const Tensor inverse = triangle_inverse(singularities.regular(), has_unit_diagonal);
  const Shape batch = part(b.shape(), 0, b.rank() - 2);
  const Shape space = joined({b.shape(), {a.shape().back()}});
  const Coordinates at = part(coordinates(space), batch.size());
  const Tensor each = inverse.expand(joined({batch, part(inverse.shape(), a.rank() - 2)}));
  const Tensor x = partial_dot(matrix_view(each, space, at[0], at[2]),
                               matrix_view(b, space, at[2], at[1]).to(DType::F64), less_equal(at[2], at[0]));
  return singularities.put_into(x.to(b.dtype()), inverse);
}

/// X, where A X = B or X A = B.
Tensor solve_triangular(const Call& c, Tensor a, Tensor b, bool upper, bool left) {
  if (a.dtype() != DType::F32 || b.dtype() != DType::F32) fail<Unsupported>("only float32 has a lowering");
  if (fixed(a.shape().back()) > kLargestTriangle)
    fail<Unsupported>("its triangle has {} rows, and the limit is {}", a.shape().back().text(), kLargestTriangle);
  b = b.expand(c.shape());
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
