#include <algorithm>

#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "verify/judge/graph_facts.h"
#include "verify/judge/problem.h"

namespace warpsmith {
namespace {

using SizeValues = std::map<std::string, int64_t>;

std::vector<Extents> input_shapes(const Graph& graph) {
  return transformed(graph.inputs(), [&](const Port& port) { return graph.extents(port.node); });
}

/// Takes each symbol's value from a dimension that is just that symbol.
SizeValues sizes_in(const Graph& graph, const std::vector<Extents>& shapes, SizeValues values) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape& shape = graph[graph.inputs().at(i).node].shape;
    for (size_t d = 0; d < std::min(shape.size(), shapes[i].size()); ++d) {
      const Atom* atom = shape[d].as_atom();
      if (atom != nullptr && atom->kind == Atom::Kind::Variable) values[atom->name] = shapes[i][d];
    }
  }
  return values;
}

Instance instance_of(const std::shared_ptr<Device>& device, const Graph& graph) {
  Instance instance{.precision = precision_of(graph), .work = work_of(graph)};
  instance.signature.inputs = graph.specs(graph.inputs());
  instance.signature.outputs = graph.specs(graph.outputs());
  instance.signature.rules = rules_of(graph);
  for (const TensorSpec& output : instance.signature.outputs) {
    const std::optional<size_t> input = updated_input(instance.signature.inputs, output);
    input ? instance.signature.updated.push_back(static_cast<int>(*input)) : instance.signature.updated.clear();
  }
  instance.reference = [device, graph](const std::vector<TensorSpec>& inputs) {
    return graph_reference(device, graph, inputs);
  };
  return instance;
}

}  // namespace

Problem graph_problem(std::shared_ptr<Device> device, const Graph& graph, std::string name) {
  SizeValues example;
  for (const auto& [symbol, size] : graph.sizes())
    example[symbol] = std::clamp<int64_t>(256, size.range().low, size.range().high);
  Problem problem{std::move(name), input_shapes(specialize(graph, example)), std::vector<bool>(graph.inputs().size())};
  problem.at = [device = std::move(device), graph, example](const std::vector<Extents>& shapes,
                                                            bool backward) -> std::optional<Instance> {
    if (backward) return std::nullopt;
    try {
      const Graph sized = specialize(graph, sizes_in(graph, shapes, example));
      if (input_shapes(sized) == shapes) return instance_of(device, sized);
    } catch (const InputError&) {
      // A size is out of its range.
    }
    return std::nullopt;
  };
  return problem;
}

}  // namespace warpsmith
