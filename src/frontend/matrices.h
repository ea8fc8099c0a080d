// Batches of matrices, which lie along a tensor's last two axes.
#pragma once

#include "frontend/tensor.h"

namespace warpsmith::aten {

/// `x` with other sizes and coordinates for its last two axes, and 0 where `valid` is. Its other axes are broadcast.
Tensor matrix_view(const Tensor& x, const Shape& shape, const Index& row, const Index& column, const Index& valid = 1);
Tensor transposed_matrix(const Tensor& x);

/// The sum over the last axis of a * b where `counts` holds. Zeros in place of the others would spread NaN.
Tensor partial_dot(const Tensor& a, const Tensor& b, const Index& counts);

/// A step of recursive doubling. `blocks` are the square blocks on a diagonal, one under the other. Each pair becomes
/// one block, with zeros above it and its matrix of `corners` below.
Tensor with_blocks_paired(const Tensor& blocks, const Tensor& corners);

/// The inverse of the lower triangle of `a`, whose other elements it does not read. Its rows may be longer than `a`'s.
Tensor triangle_inverse(const Tensor& a, bool has_unit_diagonal);

}  // namespace warpsmith::aten
