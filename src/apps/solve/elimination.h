// The symbolic part of a sparse Cholesky factorization, by minimum degree.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace warpsmith::solve {

using Edge = std::pair<int32_t, int32_t>;

/// The pattern of a factor. Vertices are known by their places in the order of elimination.
struct Elimination {
  std::vector<int32_t> places;  // of the given vertices
  /// The first place of each level, and the end. Columns of one level need nothing from each other.
  std::vector<int32_t> levels;
  /// The blocks lie column by column, each with its diagonal first and then its other rows in order.
  std::vector<int32_t> columns;
  std::vector<int32_t> rows;
  /// If the whole factor would take too much work, the graph is cut into clusters, and the edges between them are left
  /// out. Each factor's blocks within a cluster are positive semidefinite, so what remains is positive definite.
  std::vector<int32_t> clusters;  // of the given vertices
  bool is_whole = true;

  /// The block at a row and a column of the pattern.
  int32_t block(int32_t row, int32_t column) const;
};

/// `most_products` bounds the products of two blocks that a factorization takes.
Elimination eliminate(int32_t vertices, const std::vector<Edge>& edges, int64_t most_products);

}  // namespace warpsmith::solve
