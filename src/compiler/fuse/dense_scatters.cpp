#include <algorithm>

#include "compiler/fuse/graph_passes.h"
#include "ir/reducer_state.h"

namespace warpsmith {
namespace {

constexpr int64_t kMostComparisons = 1 << 19;  // that take no longer than a launch does
constexpr int64_t kMostUpdates = 4096;         // that one element looks through
constexpr int64_t kFewUpdates = 8;             // which is elementwise work

}  // namespace

std::optional<NodeId> scatter_as_reduction(Graph& graph, const Node& scatter) {
  if (is_float(scatter.dtype) || scatter.bounds.empty() || !scatter.valid.is(1)) return std::nullopt;
  // An axis of the updates that is also one of the result's, as a row of tokens is, needs no search.
  const Shape updates = graph[scatter.operands[1]].shape;
  const std::vector<Index> own = coordinates(updates);
  Shape pairs = scatter.shape;
  std::vector<int> searched;
  std::vector<int> places;  // of the updates' axes in `pairs`
  for (size_t axis = 0; axis < updates.size(); ++axis) {
    const auto shared = std::ranges::find(scatter.index, own[axis]) - scatter.index.begin();
    const bool is_shared = shared < std::ssize(scatter.index) && scatter.shape[shared] == updates[axis];
    places.push_back(static_cast<int>(is_shared ? shared : std::ssize(pairs)));
    if (is_shared) continue;
    searched.push_back(places.back());
    pairs.push_back(updates[axis]);
  }
  const Index each = element_count({pairs.begin() + std::ssize(scatter.shape), pairs.end()});
  const auto work =
      static_cast<double>(element_count(scatter.shape).range().high) * static_cast<double>(each.range().high);
  if (!(each.is_constant() && each.constant() <= kFewUpdates) &&
      (each.range().high > kMostUpdates || work > kMostComparisons))
    return std::nullopt;

  // The gather checks the indices, as the scatter would.
  const auto numbered = [&](const Shape& shape) {
    std::vector<Index> point = coordinates(shape);
    point.resize(scatter.shape.size());
    for (const int place : places) {
      if (place < std::ssize(point)) point[place] = 0;
    }
    const Index number = flatten(point, scatter.shape);
    return graph.iota(number.range().high <= highest_integer(DType::I32) ? DType::I32 : DType::I64, shape, number);
  };
  const NodeId targets = graph.gather(numbered(scatter.shape), {scatter.operands.begin() + 2, scatter.operands.end()},
                                      scatter.bounds, scatter.index);
  std::vector<Index> update;
  for (const int place : places) update.push_back(coordinates(pairs)[place]);
  const NodeId hits = graph.elementwise(Op::Equal, {graph.view(targets, pairs, update), numbered(pairs)});
  const NodeId nothing =
      graph.integer_constant(scatter.dtype, ReducerState(*scatter.reducer, scatter.dtype).field(0).integer);
  const NodeId terms = graph.elementwise(Op::Where, {hits, graph.view(scatter.operands[1], pairs, update), nothing});
  return graph.elementwise(reducer_op(*scatter.reducer),
                           {scatter.operands[0], graph.reduce(*scatter.reducer, terms, searched)});
}

}  // namespace warpsmith
