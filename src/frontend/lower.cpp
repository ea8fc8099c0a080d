#include "frontend/lower.h"

#include <algorithm>

#include "frontend/table.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::aten {
namespace {

const Table& whole_table() {
  static const Table whole = [] {
    Table table;
    for (const auto add :
         {add_activations, add_antialiasing, add_attention, add_convolutions, add_creation, add_elementwise,
          add_grid_sampling, add_indexing, add_losses, add_norms, add_pooling, add_matmuls, add_recurrent,
          add_reductions, add_selection, add_small_matrices, add_triangular_solves, add_views, add_foreach}) {
      add(table);
    }
    return table;
  }();
  return whole;
}

Shape without_ones(Shape shape) {
  std::erase_if(shape, [](const Index& size) { return size.is(1); });
  return shape;
}

Tensor conform(const Tensor& result, const ResultType& type, const std::string& name) {
  const Tensor converted = result.to(type.dtype);
  if (result.rank() == 0) return converted.expand(type.shape);
  // Lengths that PyTorch's guards make equal may differ in form.
  if (element_count(type.shape).is_constant() && element_count(result.shape()).is_constant() &&
      without_ones(result.shape()) != without_ones(type.shape)) {
    const auto text = [](const Shape& shape) { return join(shape, ", ", std::mem_fn(&Index::text)); };
    bug(fmt::format("{} was lowered to shape [{}], not [{}]", name, text(result.shape()), text(type.shape)));
  }
  return converted.reshape(type.shape);
}

}  // namespace

void Table::add(std::string_view names, const Rule& rule) {
  while (!names.empty()) {
    const std::string name(names.substr(0, names.find(' ')));
    names.remove_prefix(std::min(names.size(), name.size() + 1));
    ensure(rules_.emplace(name.find('.') == std::string::npos ? "aten." + name : name, rule).second,
           "an operator has two lowerings");
  }
}

std::vector<NodeId> lower(Graph& graph, const Operation& operation) {
  const auto rule = whole_table().rules().find(operation.name);
  if (rule == whole_table().rules().end()) fail<Unsupported>("it has no lowering");
  const auto& types = operation.results;
  const auto holds_elements = [](const auto& type) { return type && !is_empty(type->shape); };
  const Call call(graph, operation);
  Results results;
  if (std::ranges::any_of(types, holds_elements)) results = rule->second(call);
  results.tensors.resize(types.size());

  std::vector<NodeId> nodes(types.size(), -1);
  for (size_t n = 0; n < types.size(); ++n) {
    if (!types[n]) continue;
    if (!holds_elements(types[n])) results.tensors[n] = constant(graph, types[n]->dtype, 0);
    if (!results.tensors[n]) continue;
    nodes[n] = conform(call.saturated(*results.tensors[n], types[n]->dtype), *types[n], operation.name).id();
  }
  return nodes;
}

std::vector<std::string> lowered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : whole_table().rules()) names.push_back(name);
  return names;
}

}  // namespace warpsmith::aten
