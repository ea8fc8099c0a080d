#include "apps/sparse/profile.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "apps/sparse/clusters.h"
#include "ir/support/hash.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith::sparse {
namespace {

constexpr int64_t kSampledRuns = 24;
constexpr int64_t kMostSampledEntries = 1 << 15;  // of one run
constexpr double kLeastFill = 0.4;
constexpr int64_t kRowsAtOnce = 1 << 14;

struct Run {
  int64_t first;
  int64_t end;
};

std::vector<Run> sampled_runs(const Structure& structure) {
  const int64_t all = ceil_div(structure.rows(), Profile::kSampledRun);
  const int64_t count = std::min(all, kSampledRuns);
  std::vector<Run> runs;
  for (int64_t n = 0; n < count; ++n) {
    const int64_t first = (2 * n + 1) * all / (2 * count) * Profile::kSampledRun;
    runs.push_back({first, std::min(structure.rows(), first + Profile::kSampledRun)});
  }
  return runs;
}

double count_distinct(std::span<const int32_t> values, int32_t unit) {
  std::vector<int32_t> units;
  for (const int32_t value : values) units.push_back(value / unit);
  std::ranges::sort(units);
  return static_cast<double>(std::unique(units.begin(), units.end()) - units.begin());
}

Profile::Locality locality_of(const Structure& structure, const std::vector<int32_t>& indices) {
  Profile::Locality sums{0, 0, 0, 0, 0};
  double entries = 0;
  double entries_across = 0;
  std::vector<int64_t> spreads;
  const std::vector<int32_t>& offsets = structure.offsets();
  for (const auto [first, end] : sampled_runs(structure)) {
    const auto values = std::span(indices).subspan(
        offsets[first], std::min<int64_t>(offsets[end] - offsets[first], kMostSampledEntries));
    if (values.empty()) continue;
    entries += static_cast<double>(values.size());
    const size_t near =
        ceil_div(std::ssize(values) * Profile::kNeighbours, std::max(end - first, Profile::kNeighbours));
    for (size_t n = 0; n < values.size(); n += near) {
      sums.distinct += count_distinct(values.subspan(n, std::min(near, values.size() - n)), 1);
      sums.distinct_sectors += count_distinct(values.subspan(n, std::min(near, values.size() - n)), 8);
    }
    const auto [low, high] = std::ranges::minmax(values);
    spreads.push_back(high - low);
    for (size_t n = 0; n < values.size(); n += 32)
      sums.lines_along += count_distinct(values.subspan(n, std::min<size_t>(32, values.size() - n)), 32);
    for (int32_t nth = 0; nth < 32; ++nth) {
      std::vector<int32_t> across;
      for (int64_t row = first; row < std::min(end, first + 32); ++row) {
        if (nth < structure.length(row)) across.push_back(indices[offsets[row] + nth]);
      }
      sums.lines_across += count_distinct(across, 32);
      entries_across += static_cast<double>(across.size());
    }
  }
  if (spreads.empty()) return {};
  std::ranges::sort(spreads);
  return {sums.distinct / entries,         1,
          sums.distinct_sectors / entries, entries_across == 0 ? 1 : sums.lines_across / entries_across,
          sums.lines_along / entries,      spreads.back(),
          spreads[spreads.size() / 2]};
}

double distinct_in_cluster(const Structure& structure) {
  double distinct = 1;
  double entries = 1;
  for (const auto [first, end] : sampled_runs(structure)) {
    std::set<int32_t> taken;
    std::vector<int32_t> rows;
    const auto take = [&](int32_t row) {
      return structure.length(row) < kMostSampledEntries / Profile::kNeighbours && taken.insert(row).second;
    };
    LineGraph{structure.offsets(), structure.indices()[0].values}.grow(static_cast<int32_t>((first + end) / 2),
                                                                       Profile::kNeighbours, rows, take);
    std::vector<int32_t> columns;
    for (const int32_t row : rows) std::ranges::copy(structure.columns_of(row), std::back_inserter(columns));
    distinct += count_distinct(columns, 1);
    entries += static_cast<double>(columns.size());
  }
  // Clusters that must fill the graph are less round than these.
  return std::min(1.0, 1.3 * distinct / entries);
}

Profile::Blocking blocking_of(const Structure& structure, int64_t height, int64_t width) {
  Profile::Blocking blocking{height, width};
  double entries = 0;
  double blocks = 0;
  std::vector<int32_t> found;
  for (const auto [first, end] : sampled_runs(structure)) {
    for (int64_t row = first; row < end; row += height) {
      const int64_t last = std::min(end, row + height);
      const int64_t count = std::ssize(structure.columns_of(row, last));
      const bool counted = height * width > 1 && count <= kMostSampledEntries;
      if (counted) block_columns_of(structure, row, last, width, found);
      blocking.lengths.push_back(static_cast<int32_t>(counted ? std::ssize(found) : count));
      entries += static_cast<double>(count);
      blocks += blocking.lengths.back();
    }
  }
  blocking.fill = blocks == 0 ? 1 : entries / (blocks * static_cast<double>(height * width));
  return blocking;
}

std::vector<int32_t> entries_of_columns(const Structure& structure) {
  std::vector<int32_t> counts(structure.columns());
  const std::vector<int32_t>& columns = structure.indices()[0].values;
  for_runs(structure.entries(), 1 << 20, [&](int64_t first, int64_t end) {
    for (int64_t n = first; n < end; ++n) std::atomic_ref(counts[columns[n]]).fetch_add(1, std::memory_order_relaxed);
  });
  return counts;
}

uint64_t digest_of(std::span<const int32_t> values) {
  constexpr int64_t kRun = 1 << 20;
  std::vector<size_t> parts(ceil_div(std::ssize(values), kRun));
  for_runs(std::ssize(values), kRun, [&](int64_t first, int64_t end) {
    parts[first / kRun] = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(&values[first]), 4 * static_cast<size_t>(end - first)});
  });
  return std::accumulate(parts.begin(), parts.end(), values.size(), [](size_t a, size_t b) { return mix(a, b); });
}

}  // namespace

Profile::Profile(const Structure& structure) : digest(digest_of(structure.offsets())), entries_by_length_(33) {
  count_rows(structure);
  for (const Structure::Indices& indices : structure.indices()) {
    digest = mix(mix(digest, indices.bound), digest_of(indices.values));
    localities.push_back(locality_of(structure, indices.values));
  }
  if (structure.rows() == structure.columns() && localities.size() == 1)
    localities[0].distinct_in_cluster = distinct_in_cluster(structure);
  blockings = {blocking_of(structure, 1, 1)};
  if (canonical && structure.indices().size() == 1) {
    for (const auto& [height, width] :
         {std::pair{2, 1}, {3, 1}, {4, 1}, {6, 1}, {8, 1}, {2, 2}, {3, 3}, {4, 4}, {6, 3}}) {
      Blocking blocking = blocking_of(structure, height, width);
      // Rows that share no column fill a block to 1 / height.
      const double least = std::max(kLeastFill, 1.25 / height);
      if (structure.columns() % width == 0 && blocking.fill >= least) blockings.push_back(std::move(blocking));
    }
    if (blockings.size() > 1 && structure.rows() % 16 == 0 && structure.columns() % 16 == 0) {
      if (Blocking large = blocking_of(structure, 16, 16); large.fill == 1) blockings.push_back(std::move(large));
    }
  }
  if (localities[0].usual_spread > structure.columns() / 8) find_hot_columns(structure);
}

void Profile::count_rows(const Structure& structure) {
  std::mutex mutex;
  std::set<int64_t> all_diagonals;
  double squares = 0;
  shortest = structure.entries();
  for_runs(structure.rows(), kRowsAtOnce, [&](int64_t first, int64_t end) {
    std::vector<int64_t> found;
    bool rises = true;
    int64_t farthest = 0;
    for (int64_t row = first; row < end; ++row) {
      int32_t before = -1;
      size_t next = 0;  // rows mostly meet the same diagonals in the same order
      for (const int32_t column : structure.columns_of(row)) {
        rises = rises && column > std::exchange(before, column);
        farthest = std::max(farthest, std::abs(column - row));
        if (std::ssize(found) > kMostDiagonals || (next < found.size() && found[next++] == column - row)) continue;
        auto at = std::ranges::lower_bound(found, column - row);
        if (at == found.end() || *at != column - row) at = found.insert(at, column - row);
        next = at - found.begin() + 1;
      }
    }
    std::array<int64_t, 33> by_length = {};
    int64_t least = INT32_MAX;
    int64_t most = 0;
    int64_t empty = 0;
    double sum = 0;
    for (int64_t row = first; row < end; ++row) {
      const int64_t length = structure.length(row);
      by_length[std::bit_width(static_cast<uint64_t>(length))] += length;
      least = std::min(least, length);
      most = std::max(most, length);
      empty += length == 0 ? 1 : 0;
      sum += static_cast<double>(length * length);
    }
    const std::lock_guard lock(mutex);
    all_diagonals.insert(found.begin(), found.end());
    canonical = canonical && rises;
    bandwidth = std::max(bandwidth, farthest);
    shortest = std::min(shortest, least);
    longest = std::max(longest, most);
    empty_rows += empty;
    squares += sum;
    for (size_t n = 0; n < by_length.size(); ++n) entries_by_length_[n] += by_length[n];
  });
  const auto rows = static_cast<double>(std::max<int64_t>(structure.rows(), 1));
  mean = static_cast<double>(structure.entries()) / rows;
  deviation = std::sqrt(std::max(0.0, squares / rows - mean * mean));
  if (std::ssize(all_diagonals) <= kMostDiagonals) diagonals = {all_diagonals.begin(), all_diagonals.end()};
}

void Profile::find_hot_columns(const Structure& structure) {
  // Columns that have more than this are so few that their order hardly matters.
  constexpr int32_t kHottest = 1 << 16;
  std::vector<std::pair<double, double>> by_count(kHottest + 1);  // columns and entries
  for (const int32_t count : entries_of_columns(structure)) {
    auto& [columns, entries] = by_count[std::min(count, kHottest)];
    columns += 1;
    entries += count;
  }
  double columns = 0;
  double entries = 0;
  for (int32_t count = kHottest; count > 0; --count) {
    const auto [more_columns, more_entries] = by_count[count];
    for (double wanted = std::ldexp(1.0, static_cast<int>(hot_shares_.size())); wanted <= columns + more_columns;
         wanted *= 2) {
      hot_shares_.push_back((entries + more_entries * (wanted - columns) / more_columns) /
                            static_cast<double>(structure.entries()));
    }
    columns += more_columns;
    entries += more_entries;
  }
  hot_shares_.push_back(1);
}

int64_t Profile::entries_beyond(int64_t length) const {
  if (length >= longest) return 0;
  const auto bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length)));
  const double above = 2 - static_cast<double>(length) / std::ldexp(1.0, static_cast<int>(bits) - 1);
  return std::accumulate(entries_by_length_.begin() + bits + 1, entries_by_length_.end(),
                         static_cast<int64_t>(above * static_cast<double>(entries_by_length_[bits])));
}

double Profile::hot_share(double count) const {
  if (hot_shares_.empty() || count < 1) return 0;
  const double place = std::log2(count);
  const auto below = static_cast<size_t>(place);
  if (below + 1 >= hot_shares_.size()) return 1;
  return std::lerp(hot_shares_[below], hot_shares_[below + 1], std::exp2(place - static_cast<double>(below)) - 1);
}

std::vector<int32_t> columns_by_heat(const Structure& structure) {
  // Columns within a factor of two keep their order, so that copying them into the new one reads dense runs.
  const std::vector<int32_t> counts = entries_of_columns(structure);
  std::array<int64_t, 34> starts = {};
  const auto rank = [](int32_t count) { return std::countl_zero(static_cast<uint32_t>(count)); };
  for (const int32_t count : counts) ++starts[rank(count) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> order(counts.size());
  for (int32_t column = 0; column < std::ssize(counts); ++column) order[starts[rank(counts[column])]++] = column;
  return order;
}

void block_columns_of(const Structure& structure, int64_t first, int64_t end, int64_t width,
                      std::vector<int32_t>& found) {
  found.clear();
  for (const int32_t column : structure.columns_of(first, end)) {
    const int32_t block = column / static_cast<int32_t>(width);
    if (found.empty() || found.back() != block) found.push_back(block);
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
}

}  // namespace warpsmith::sparse
