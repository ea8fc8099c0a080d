#include "apps/sparse/clusters.h"

#include "apps/sparse/structure.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith::sparse {

std::vector<int32_t> clustered_lines(const LineGraph& graph, int64_t size, int64_t window) {
  std::vector<int32_t> all(graph.offsets.size() - 1);
  for_runs(std::ssize(all), ceil_div(window, size) * size, [&](int64_t first, int64_t end) {
    std::vector<char> taken(end - first);
    const auto take = [&](int32_t line) {
      return line >= first && line < end && taken[line - first] == 0 && ++taken[line - first] != 0;
    };
    std::vector<int32_t> order;
    for (auto seed = static_cast<int32_t>(first); seed < end; ++seed)
      graph.grow(seed, (order.size() / size + 1) * size, order, take);
    std::ranges::copy(order, all.begin() + first);
  });
  return all;
}

}  // namespace warpsmith::sparse
