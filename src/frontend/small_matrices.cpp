// Factorisations of batches of small matrices, written out entry by entry, so that a thread keeps a matrix in
// registers.
#include <algorithm>

#include "frontend/lookup.h"
#include "frontend/matrices.h"
#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// The code grows with the cube of this.
constexpr int64_t kLargestWrittenOut = 6;

/// A tensor over the batch for each entry, by rows.
using Entries = std::vector<std::vector<Tensor>>;

Entries entries_of(const Tensor& x) {
  if (x.dtype() != DType::F32 && x.dtype() != DType::F64) fail<Unsupported>("only float32 and float64 have a lowering");
  const int64_t rows = fixed(x.size(x.rank() - 2));
  const int64_t columns = fixed(x.shape().back());
  if (std::min(rows, columns) < 1 || std::max(rows, columns) > kLargestWrittenOut)
    fail<Unsupported>("its matrices are {} by {}, and only those of 1 to {} are written out", rows, columns,
                      kLargestWrittenOut);
  const Shape batch = batch_of(x);
  Entries entries(rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) entries[i].push_back(x.view(batch, joined({coordinates(batch), {i, j}})));
  }
  return entries;
}

Tensor as_matrices(const Entries& entries, const Shape& batch) {
  std::vector<Tensor> rows;
  for (std::vector<Tensor> row : entries) {
    for (Tensor& entry : row) entry = entry.expand(batch).reshape(joined({batch, {1, 1}}));
    rows.push_back(concatenate(row, static_cast<int>(batch.size()) + 1));
  }
  return concatenate(rows, static_cast<int>(batch.size()));
}

/// LAPACK's `info`: the number, from 1, of the first pivot that has failed, or 0.
Tensor first_failure(const std::vector<Tensor>& failed) {
  Tensor info = constant(failed[0].graph(), DType::I32, 0);
  for (size_t k = failed.size(); k-- > 0;) info = where(failed[k], static_cast<double>(k + 1), info);
  return info;
}

/// LU with partial pivoting, as `getrf` does it. The right sides `b` take the same steps.
struct Elimination {
  Elimination(Entries a, const Entries& b) : rows(std::move(a)), is_odd(constant(rows[0][0].graph(), DType::Bool, 0)) {
    for (size_t i = 0; i < b.size(); ++i) rows[i].insert(rows[i].end(), b[i].begin(), b[i].end());
    for (size_t k = 0; k < rows.size(); ++k) {
      raise_pivot(k);
      zero_pivots.push_back(equals(rows[k][k], 0));
      // Under a zero pivot all is zero already.
      const Tensor pivot = where(zero_pivots[k], 1, rows[k][k]);
      for (size_t i = k + 1; i < rows.size(); ++i) {
        const Tensor multiplier = rows[i][k] / pivot;
        for (size_t j = k + 1; j < rows[i].size(); ++j) rows[i][j] = rows[i][j] - multiplier * rows[k][j];
      }
    }
  }

  /// Swaps row `k` with the first of those below that have the largest entry in column `k`.
  void raise_pivot(size_t k) {
    std::vector<Tensor> wins;
    Tensor largest = abs(rows[k][k]);
    for (size_t i = k + 1; i < rows.size(); ++i) {
      wins.push_back(abs(rows[i][k]) > largest);
      largest = where(wins.back(), abs(rows[i][k]), largest);
    }
    const std::vector<Tensor> top = rows[k];
    std::optional<Tensor> later_wins;
    for (size_t i = rows.size(); i-- > k + 1;) {
      const Tensor chosen = later_wins ? wins[i - k - 1] & !*later_wins : wins[i - k - 1];
      later_wins = later_wins ? *later_wins | chosen : chosen;
      for (size_t j = k; j < top.size(); ++j) {
        rows[k][j] = where(chosen, rows[i][j], rows[k][j]);
        rows[i][j] = where(chosen, top[j], rows[i][j]);
      }
    }
    if (later_wins) is_odd = differs(is_odd, *later_wins);
  }

  Tensor determinant() const {
    Tensor product = rows[0][0];
    for (size_t k = 1; k < rows.size(); ++k) product = product * rows[k][k];
    return where(is_odd, -product, product);
  }

  /// An inverse holds its pivots' reciprocals in any case, so it may multiply by those.
  Entries solution(bool is_inverse = false) const {
    const size_t order = rows.size();
    Entries x(order);
    for (size_t i = order; i-- > 0;) {
      for (size_t j = order; j < rows[i].size(); ++j) {
        Tensor rest = rows[i][j];
        for (size_t k = order; k-- > i + 1;) rest = rest - rows[i][k] * x[k][j - order];
        x[i].push_back(is_inverse ? rest * reciprocal(rows[i][i]) : rest / rows[i][i]);
      }
    }
    return x;
  }

  Entries rows;
  Tensor is_odd;  // the permutation
  std::vector<Tensor> zero_pivots;
};

/// With "check_errors", a matrix whose `info` is not 0 stops the kernel.
Tensor checked_matrices(const Call& c, Entries entries, const Shape& batch, const Tensor& info) {
  for (std::vector<Tensor>& row : entries) {
    for (Tensor& entry : row) entry = c.flag("check_errors") ? asserted(entry.expand(batch), equals(info, 0)) : entry;
  }
  return as_matrices(entries, batch);
}

Results inverse(const Call& c) {
  const Tensor a = c["A"];
  const Entries entries = entries_of(a);
  Entries identity(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    for (size_t j = 0; j < entries.size(); ++j) identity[i].push_back(a.constant(i == j ? 1 : 0));
  }
  const Elimination lu(entries, identity);
  const Tensor info = first_failure(lu.zero_pivots);
  return {checked_matrices(c, lu.solution(true), batch_of(a), info), info};
}

Results solution(const Call& c) {
  const auto oriented = [&](const Tensor& x) { return c.flag("left") ? x : transposed_matrix(x); };
  const Tensor a = c["A"];
  Tensor b = c["B"];
  const bool has_vectors = b.rank() == 1 || b.shape() == part(a.shape(), 0, a.rank() - 1);
  if (has_vectors) b = b.reshape(joined({b.shape(), {1}}));
  const Elimination lu(entries_of(oriented(a)), entries_of(oriented(b)));
  const Tensor info = first_failure(lu.zero_pivots);
  const Tensor x = checked_matrices(c, lu.solution(), broadcast_shapes(batch_of(a), batch_of(b)), info);
  return {oriented(x), std::nullopt, std::nullopt, info};
}

/// Eager mode factorises the transpose of a contiguous matrix, which decides where an infinity becomes NaN.
Results determinant(const Call& c) {
  const Tensor a = c["A"];
  const bool transposes = c.layout("A").strides == row_major_strides(a.shape());
  return Elimination(entries_of(transposes ? transposed_matrix(a) : a), {}).determinant();
}

Results cholesky(const Call& c) {
  const auto oriented = [&](const Tensor& x) { return c.flag("upper") ? transposed_matrix(x) : x; };
  Entries l = entries_of(oriented(c["self"]));
  std::vector<Tensor> failed;
  for (size_t j = 0; j < l.size(); ++j) {
    for (size_t i = j; i < l.size(); ++i) {
      Tensor rest = l[i][j];
      for (size_t k = 0; k < j; ++k) rest = rest - l[i][k] * l[j][k];
      if (i == j) failed.push_back(!(rest > 0));
      l[i][j] = i == j ? map(Op::Sqrt, rest) : rest / l[j][j];
      if (i > j) l[j][i] = rest.constant(0);
    }
  }
  const Tensor info = first_failure(failed);
  return {oriented(checked_matrices(c, l, batch_of(c["self"]), info)), info};
}

Tensor cholesky_solution(const Call& c) {
  const Entries l = entries_of(c.flag("upper") ? transposed_matrix(c["input2"]) : c["input2"]);
  Entries x = entries_of(c["self"]);
  for (size_t j = 0; j < x[0].size(); ++j) {
    for (size_t i = 0; i < l.size(); ++i) {
      for (size_t k = 0; k < i; ++k) x[i][j] = x[i][j] - l[i][k] * x[k][j];
      x[i][j] = x[i][j] / l[i][i];
    }
    for (size_t i = l.size(); i-- > 0;) {
      for (size_t k = i + 1; k < l.size(); ++k) x[i][j] = x[i][j] - l[k][i] * x[k][j];
      x[i][j] = x[i][j] / l[i][i];
    }
  }
  return as_matrices(x, part(c.shape(), 0, c.shape().size() - 2));
}

}  // namespace

void add_small_matrices(Table& table) {
  table.add("linalg_inv_ex", inverse);
  table.add("_linalg_solve_ex", solution);
  table.add("_linalg_det", determinant);
  table.add("linalg_cholesky_ex", cholesky);
  table.add("cholesky_solve", cholesky_solution);
}

}  // namespace warpsmith::aten
