#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace warpsmith {

/// Rows of some integers and some floats each.
struct Rows {
  size_t count = 0;
  size_t integer_columns = 0;
  size_t real_columns = 0;
  std::vector<int64_t> all_integers;
  std::vector<double> all_reals;

  std::span<const int64_t> integers(size_t row) const {
    return std::span(all_integers).subspan(row * integer_columns, integer_columns);
  }
  std::span<const double> reals(size_t row) const {
    return std::span(all_reals).subspan(row * real_columns, real_columns);
  }
  void append(const Rows& other, size_t row);
};

/// For each of `rows`, its own partner among `others`, or -1. Partners have equal integers, and floats as near as can
/// be found, however far that is.
std::vector<int64_t> match_rows(const Rows& rows, const Rows& others);

}  // namespace warpsmith
