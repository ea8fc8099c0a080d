#include "frontend/analyses.h"
#include "ir/loop.h"

namespace warpsmith::aten {
namespace {

std::vector<bool> inputs_that_matter(const Graph& graph, const std::vector<bool>& outputs);

/// A state that matters at one step makes what it is made of matter at the step before.
std::vector<bool> operands_that_matter(const Node& node, bool result_matters) {
  const Loop& loop = *node.loop;
  std::vector<bool> results(loop.results());
  results[node.field] = result_matters;
  results[0] = results[0] || (loop.kind == Loop::Kind::While && loop.count > 1);
  while (true) {
    std::vector<bool> operands = inputs_that_matter(loop.body, results);
    const std::vector<bool> before = results;
    for (int n = 0; n < loop.carried; ++n) results[n] = operands[n] = results[n] || operands[n];
    if (results == before) return operands;
  }
}

std::vector<bool> inputs_that_matter(const Graph& graph, const std::vector<bool>& outputs) {
  std::vector<bool> matters(graph.node_count());
  for (size_t n = 0; n < outputs.size(); ++n)
    matters[graph.outputs()[n].node] = matters[graph.outputs()[n].node] || outputs[n];
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    // The position of an extreme or of a sorted element is in range whatever the values are.
    const bool finds = node.primitive == Primitive::Sort || (node.reducer && finds_index(*node.reducer));
    const bool passes_on = matters[id] && !(finds && node.field == 1);
    const bool divides = node.primitive == Primitive::Elementwise && is_integer(node.dtype) &&
                         node.op >= Op::FloorDiv && node.op <= Op::Fmod;
    const size_t first_checked = divides ? 1 : node.operands.size() - node.bounds.size();
    const std::vector<bool> of_loop = node.loop ? operands_that_matter(node, matters[id]) : std::vector<bool>();
    for (size_t n = 0; n < node.operands.size(); ++n) {
      if (node.loop ? of_loop[n] : passes_on || n >= first_checked) matters[node.operands[n]] = true;
    }
  }
  std::vector<bool> inputs;
  for (const Port& input : graph.inputs()) inputs.push_back(matters[input.node]);
  return inputs;
}

}  // namespace

std::vector<bool> inputs_that_can_fault(const Graph& graph) { return inputs_that_matter(graph, {}); }

}  // namespace warpsmith::aten
