#include "verify/judge/row_matching.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <map>
#include <numeric>

namespace warpsmith {
namespace {

/// On each side of a row. It bounds the time that wholly wrong rows take.
constexpr int kMostRowsSearched = 1024;

/// NaN and the infinities lie far from all else, and near their own kind.
double as_finite(double value) { return std::isnan(value) ? 0x1p1001 : std::clamp(value, -0x1p1000, 0x1p1000); }

/// Unrelated weights below 1, so that different rows seldom project alike, and never further apart than they are.
double projection(std::span<const double> row) {
  double sum = 0;
  for (size_t c = 0; c < row.size(); ++c) sum += as_finite(row[c]) / std::sqrt(static_cast<double>(c) + 1.7);
  return sum;
}

double distance_between(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
  for (size_t c = 0; c < a.size(); ++c) sum += std::fabs(as_finite(a[c]) - as_finite(b[c]));
  return sum;
}

std::strong_ordering order_of(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
}

std::vector<size_t> by_integers(const Rows& rows) {
  std::vector<size_t> order(rows.count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return std::is_lt(order_of(rows.integers(a), rows.integers(b))); });
  return order;
}

std::vector<size_t> by_first_float(const Rows& rows, std::vector<size_t> members) {
  std::ranges::stable_sort(members, {}, [&](size_t row) { return as_finite(rows.reals(row)[0]); });
  return members;
}

/// The rows that have no partner yet, along their projections.
class FreeRows {
 public:
  using Place = std::multimap<double, size_t>::const_iterator;

  FreeRows(const Rows& rows, std::span<const size_t> members) : rows_(rows) {
    for (const size_t row : members) free_.emplace(projection(rows.reals(row)), row);
  }

  bool empty() const { return free_.empty(); }

  std::pair<Place, double> nearest(std::span<const double> row) const {
    const double own = projection(row);
    std::pair<Place, double> best = {free_.begin(), INFINITY};
    const auto tried = [&](Place place) {
      if (std::fabs(place->first - own) >= best.second) return false;
      if (const double far = distance_between(row, rows_.reals(place->second)); far < best.second) best = {place, far};
      return true;
    };
    auto up = free_.lower_bound(own);
    auto down = up;
    for (int step = 0; step < kMostRowsSearched; ++step) {
      const bool goes_up = up != free_.end() && tried(up++);
      const bool goes_down = down != free_.begin() && tried(--down);
      if (!goes_up && !goes_down) break;
    }
    return best;
  }

  size_t take(Place place) { return free_.extract(place).mapped(); }

 private:
  const Rows& rows_;
  std::multimap<double, size_t> free_;
};

/// The closest pairs go first, so that a row with no true partner takes nobody else's.
void match_by_floats(const Rows& rows, std::span<const size_t> own, FreeRows free, std::vector<int64_t>& partners) {
  std::vector<std::pair<double, size_t>> turns;
  for (const size_t row : own) turns.emplace_back(free.nearest(rows.reals(row)).second, row);
  std::ranges::sort(turns);
  for (const auto& [far, row] : turns) {
    if (!free.empty()) partners[row] = static_cast<int64_t>(free.take(free.nearest(rows.reals(row)).first));
  }
}

}  // namespace

void Rows::append(const Rows& other, size_t row) {
  std::ranges::copy(other.integers(row), std::back_inserter(all_integers));
  std::ranges::copy(other.reals(row), std::back_inserter(all_reals));
  ++count;
}

std::vector<int64_t> match_rows(const Rows& rows, const Rows& others) {
  std::vector<int64_t> partners(rows.count, -1);
  const std::vector<size_t> ours = by_integers(rows);
  const std::vector<size_t> theirs = by_integers(others);
  auto first = theirs.begin();
  for (auto own = ours.begin(); own != ours.end();) {
    const std::span<const int64_t> key = rows.integers(*own);
    const auto own_end =
        std::find_if(own, ours.end(), [&](size_t r) { return std::is_neq(order_of(rows.integers(r), key)); });
    first =
        std::find_if(first, theirs.end(), [&](size_t r) { return std::is_gteq(order_of(others.integers(r), key)); });
    const auto last =
        std::find_if(first, theirs.end(), [&](size_t r) { return std::is_gt(order_of(others.integers(r), key)); });
    if (rows.real_columns == 1 && own_end - own == last - first) {
      // Along a line, pairs of equal rank are as near as any can be.
      const auto ranked = by_first_float(others, {first, last});
      auto partner = ranked.begin();
      for (const size_t row : by_first_float(rows, {own, own_end})) partners[row] = static_cast<int64_t>(*partner++);
    } else if (rows.real_columns > 0 && (own_end - own) * (last - first) > 1) {
      match_by_floats(rows, {own, own_end}, FreeRows(others, {first, last}), partners);
    } else {
      while (own != own_end && first != last) partners[*own++] = static_cast<int64_t>(*first++);
    }
    own = own_end;
    first = last;
  }
  return partners;
}

}  // namespace warpsmith
