#include "frontend/analyses.h"

namespace warpsmith::aten {

std::vector<bool> inputs_that_can_fault(const Graph& graph) {
  std::vector<bool> matters(graph.node_count());
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    // The position of an extreme or of a sorted element is in range whatever the values are.
    const bool finds = node.primitive == Primitive::Sort || (node.reducer && finds_index(*node.reducer));
    const bool passes_on = matters[id] && !(finds && node.field == 1);
    const bool divides = node.primitive == Primitive::Elementwise && is_integer(node.dtype) &&
                         node.op >= Op::FloorDiv && node.op <= Op::Fmod;
    const size_t first_checked = divides ? 1 : node.operands.size() - node.bounds.size();
    for (size_t n = 0; n < node.operands.size(); ++n) {
      if (passes_on || n >= first_checked) matters[node.operands[n]] = true;
    }
  }
  std::vector<bool> inputs;
  for (const Port& input : graph.inputs()) inputs.push_back(matters[input.node]);
  return inputs;
}

}  // namespace warpsmith::aten
