// Batches of matrices, which lie along a tensor's last two axes.
#pragma once

#include "frontend/tensor.h"

namespace warpsmith::aten {

inline Shape batch_of(const Tensor& x) { return part(x.shape(), 0, x.rank() - 2); }

/// `x` with other sizes and coordinates for its last two axes, and 0 where `valid` is. Its other axes are broadcast.
Tensor matrix_view(const Tensor& x, const Shape& shape, const Index& row, const Index& column, const Index& valid = 1);
Tensor transposed_matrix(const Tensor& x);

/// Each row of `a` times each row of `b`.
Tensor row_products(const Tensor& a, const Tensor& b, bool tf32);
inline Tensor matrix_product(const Tensor& a, const Tensor& b, bool tf32) {
  return row_products(a, transposed_matrix(b), tf32);
}

/// A step of recursive doubling. `blocks` are the square blocks on a diagonal, one under the other. Each pair becomes
/// one block, with zeros above it and its matrix of `corners` below.
Tensor with_blocks_paired(const Tensor& blocks, const Tensor& corners);

/// The most rows for which a thread can keep a solution in its registers.
constexpr int64_t kLongestSubstitution = 64;

/// X in the type `working`, where the lower triangle of `a` times X is `b`, by a loop over the rows. Nothing else of
/// `a` has any effect. `b` has all the batch's axes.
Tensor by_substitution(const Tensor& a, const Tensor& b, bool has_unit_diagonal, DType working);

}  // namespace warpsmith::aten
