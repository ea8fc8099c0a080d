// What strategies need to know about how a region touches memory.
#pragma once

#include <algorithm>

#include "compiler/fuse/region.h"
#include "ir/support/target.h"

namespace warpsmith::strategy {

struct Access {
  int tensor = -1;
  Index offset;
  int element_bytes = 0;
  double bytes = 0;  // about as many as it touches
  bool stores = false;

  /// The average distance in elements between neighbours along an axis.
  double stride(const Axis& axis) const;
  /// The axis along which it is densest, among those that it moves along.
  std::optional<Axis> densest(const Axes& axes) const;
};

/// The loads and stores, the largest first, and stores ahead of loads as large.
std::vector<Access> accesses_of(const Region& region);

/// `axes` with the densest last, as the first access that moves along each pair has them.
Axes by_stride(Axes axes, const std::vector<Access>& accesses);

/// The elements in a thread's widest load, for the smallest type among the large accesses.
int64_t vector_length(const std::vector<Access>& accesses, const Target& target);

/// The longest vector, up to `most`, that divides a length.
inline int64_t dividing_vector(const Index& length, int64_t most) {
  const int64_t factor = common_factor(length);
  return std::min(most, factor & -factor);
}

/// The step along each of `axes`, and then the start, if `offset` is linear in them and has no other axis.
std::optional<Shape> strides_of(const Index& offset, const Axes& axes);

/// For each term, the number of reductions over the columns that must end, one after another, before it is known.
std::vector<int> reduction_levels(const Region& region);

/// For each store, whether it is made for every column, and not once a row.
std::vector<bool> column_stores(const Region& region);
inline bool stores_columns(const Region& region) { return std::ranges::count(column_stores(region), true) > 0; }

/// Whether a term is a load that waits for no looked-up index.
inline bool is_direct_load(const Terms& terms, TermId id) {
  return terms[id].kind == Term::Kind::Load && terms.sources(id).empty();
}

}  // namespace warpsmith::strategy
