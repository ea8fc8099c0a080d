#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace warpsmith::sparse {

/// A square matrix of rows or of blocks, as a graph: a line's neighbours are the lines of its columns.
struct LineGraph {
  std::span<const int32_t> offsets;
  std::span<const int32_t> columns;
  int64_t height = 1;  // of a block
  int64_t width = 1;

  /// Adds lines to `order` by a breadth-first search from `seed`, until it has `size`. `take` says whether a line is
  /// free, and then marks it.
  template <class Take>
  void grow(int32_t seed, size_t size, std::vector<int32_t>& order, Take take) const {
    constexpr int32_t kMostNeighbours = 256;
    size_t next = order.size();
    if (take(seed)) order.push_back(seed);
    for (; next < order.size() && order.size() < size; ++next) {
      const int32_t first = offsets[order[next]];
      for (const int32_t column : columns.subspan(first, std::min(offsets[order[next] + 1] - first, kMostNeighbours))) {
        const auto line = static_cast<int32_t>(column * width / height);
        if (order.size() < size && take(line)) order.push_back(line);
      }
    }
  }
};

/// All lines, in runs of `size` that are near each other in the graph, and so share columns. On a mesh such a run is
/// a ball where `size` lines in their own order are a thread. No line leaves its run of `window`.
std::vector<int32_t> clustered_lines(const LineGraph& graph, int64_t size, int64_t window);

}  // namespace warpsmith::sparse
