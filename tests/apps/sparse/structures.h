// Small structures of each kind that has a layout of its own.
#pragma once

#include <random>
#include <set>

#include "apps/sparse/structure.h"

namespace warpsmith::sparse {

using SharedStructure = std::shared_ptr<const Structure>;
using Rows = std::vector<std::multiset<int32_t>>;

inline SharedStructure structure_of(const Rows& rows, int64_t columns) {
  std::vector<int32_t> offsets = {0};
  std::vector<Structure::Indices> indices = {{{}, columns}};
  for (const auto& row : rows) {
    indices[0].values.insert(indices[0].values.end(), row.begin(), row.end());
    offsets.push_back(static_cast<int32_t>(indices[0].values.size()));
  }
  return std::make_shared<Structure>(offsets, indices);
}

inline SharedStructure transposed(const Structure& structure) {
  Rows rows(structure.columns());
  for (int32_t row = 0; row < structure.rows(); ++row) {
    for (const int32_t column : structure.columns_of(row)) rows[column].insert(row);
  }
  return structure_of(rows, structure.rows());
}

/// Diagonals with a hole in every seventh place.
inline SharedStructure banded(int32_t size, const std::vector<int32_t>& diagonals) {
  Rows rows(size);
  for (int32_t row = 0; row < size; ++row) {
    for (const int32_t diagonal : diagonals) {
      if (row + diagonal >= 0 && row + diagonal < size && (2 * row + diagonal) % 7 != 0)
        rows[row].insert(row + diagonal);
    }
  }
  return structure_of(rows, size);
}

/// Blocks of 3 x 3, of which `missing` in a hundred elements are left out.
inline SharedStructure blocked(int32_t nodes, unsigned missing) {
  std::mt19937 random(1);
  Rows rows(3 * nodes);
  for (int32_t node = 0; node < nodes; ++node) {
    std::set<int32_t> others;
    for (unsigned n = random() % 7; n > 0; --n) others.insert(static_cast<int32_t>(random() % nodes));
    for (const int32_t other : others) {
      for (int32_t n = 0; n < 9; ++n) {
        if (random() % 100 >= missing) rows[3 * node + n / 3].insert(3 * other + n % 3);
      }
    }
  }
  return structure_of(rows, 3 * nodes);
}

/// Rows of up to five entries, some empty, and a few of the lengths `long_rows`. Low columns are the usual ones.
inline SharedStructure skewed(int32_t size, int32_t columns, const std::vector<int32_t>& long_rows) {
  std::mt19937 random(2);
  Rows rows(size);
  const auto fill = [&](std::multiset<int32_t>& row, unsigned count) {
    while (row.size() < count)
      row.insert(static_cast<int32_t>(random() % (random() % 2 == 0 ? columns : 1 + columns / 100)));
  };
  for (auto& row : rows) fill(row, random() % 6);
  for (const int32_t length : long_rows) fill(rows[random() % size], length);
  return structure_of(rows, columns);
}

}  // namespace warpsmith::sparse
