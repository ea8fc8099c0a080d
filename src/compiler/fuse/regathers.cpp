#include "compiler/fuse/graph_passes.h"

namespace warpsmith {

void stage_regathered(const Graph& graph, const std::vector<NodeId>& offsets, std::vector<bool>& stages) {
  constexpr int64_t kLeastRereads = 32;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph[id].primitive != Primitive::Gather) continue;
    const NodeId source = graph[id].operands[0];
    const bool is_costly = graph[source].primitive == Primitive::Gather ||
                           (graph[source].primitive == Primitive::Elementwise && info(graph[source].op).cost > 1);
    if (is_costly && is_float(graph[source].dtype) && offsets[source] < 0 &&
        product(usual(graph[id].shape)) >= kLeastRereads * product(usual(graph[source].shape)))
      stages[source] = true;
  }
}

}  // namespace warpsmith
