#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/graph_passes.h"
#include "ir/evaluate.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

constexpr int64_t kMostKnownElements = 1 << 18;
constexpr size_t kMostKnownNodes = 64;
constexpr int64_t kLargestKnownValue = int64_t{1} << 31;

bool is_sized(const Node& node) {
  const auto any = [](const Shape& indices) { return std::ranges::any_of(indices, &Index::is_sized); };
  return any(node.shape) || any(node.index) || any(node.bounds) || node.valid.is_sized();
}

/// A graph whose one output is `reduction`, unless that needs an input, a size, a float or much work.
std::optional<Graph> on_its_own(const Graph& graph, Node reduction) {
  std::set<NodeId> needed;
  for (std::vector<NodeId> pending = reduction.operands; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = graph[id];
    if (node.primitive == Primitive::Input || is_float(node.dtype) || needed.size() > kMostKnownNodes ||
        is_sized(node) || product(graph.extents(id)) > kMostKnownElements)
      return std::nullopt;
    if (needed.insert(id).second) pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  Graph own;
  std::map<NodeId, NodeId> copies;
  const auto copy = [&](Node node) {
    for (NodeId& operand : node.operands) operand = copies.at(operand);
    return own.add(node);
  };
  for (const NodeId id : needed) copies[id] = copy(graph[id]);
  own.output("reduction", copy(std::move(reduction)));
  return own;
}

}  // namespace

std::optional<Index> as_linear(const Graph& graph, const Node& reduction) {
  const std::optional<Graph> own = is_integer(reduction.dtype) ? on_its_own(graph, reduction) : std::nullopt;
  if (!own) return std::nullopt;
  std::vector<int64_t> values;
  try {
    values = evaluate(*own, {})[0].integers;
  } catch (const InputError&) {  // the kernel will meet it too
    return std::nullopt;
  }
  const auto is_large = [](int64_t value) { return value < -kLargestKnownValue || value > kLargestKnownValue; };
  if (values.empty() || std::ranges::any_of(values, is_large)) return std::nullopt;

  const Extents extents = to_extents(reduction.shape);
  const Extents strides = contiguous_strides(extents);
  Extents slopes;
  for (size_t d = 0; d < extents.size(); ++d) slopes.push_back(extents[d] > 1 ? values[strides[d]] - values[0] : 0);
  for (int64_t n = 0; n < std::ssize(values); ++n) {
    int64_t expected = values[0];
    for (size_t d = 0; d < extents.size(); ++d) expected += n / strides[d] % extents[d] * slopes[d];
    if (values[n] != expected) return std::nullopt;
  }
  Index linear = values[0];
  for (size_t d = 0; d < extents.size(); ++d) linear = linear + coordinates(reduction.shape)[d] * slopes[d];
  return linear;
}

}  // namespace warpsmith
