#pragma once

#include "apps/solve/model.h"
#include "apps/solve/stages.h"

namespace warpsmith::solve {

using Table = std::vector<int32_t>;

/// Entries sorted into rows, in their own order within each.
struct Buckets {
  Table offsets;
  Table order;

  /// An entry whose row is negative is left out.
  template <class Rows>
  Buckets(const Rows& row_of_entry, int64_t rows) : offsets(rows + 1) {
    for (const auto row : row_of_entry) offsets[row + 1] += row >= 0 ? 1 : 0;
    for (int64_t row = 0; row < rows; ++row) offsets[row + 1] += offsets[row];
    order.resize(offsets.back());
    Table next = offsets;
    for (int32_t entry = 0; entry < std::ssize(row_of_entry); ++entry) {
      if (row_of_entry[entry] >= 0) order[next[row_of_entry[entry]]++] = entry;
    }
  }

  /// What `of_entry` has for each, in that order.
  template <class Numbers>
  Table sorted(const Numbers& of_entry) const {
    return transformed(order, [&](int32_t entry) { return static_cast<int32_t>(of_entry[entry]); });
  }
};

/// Adds the sizes and the tables of the model's views. With `fills_gpu`, few factors get shorter segments.
void add_views(const Problem& problem, const Model& model, bool fills_gpu, Tables& tables);
/// Where each factor lies in a view.
Table places_in(const Tables& tables, const Model::View& view);

}  // namespace warpsmith::solve
