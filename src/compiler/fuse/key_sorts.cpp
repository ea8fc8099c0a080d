// Sorts as sorts of integer keys. A top-k of a long row is narrowed first: cut the row into groups, and the k best
// elements lie in the k groups with the best extremes. Finding the extremes is an ordinary reduction, which runs at the
// speed of memory or in a GEMM's epilogue, and its time does not depend on the data.
#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <deque>

#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/sampled.h"
#include "compiler/fuse/sort_keys.h"
#include "compiler/fuse/value_ranges.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

// Below these, the launches that narrowing adds take longer than the comparisons that it saves.
constexpr int64_t kShortestNarrowed = 1024;
constexpr int64_t kLeastNarrowedElements = 1 << 20;
constexpr int64_t kLeastRatio = 64;  // of the row to what is kept of it
constexpr int64_t kShortestGroup = 16;
constexpr int64_t kLongestGroup = 4096;
constexpr int64_t kLongestGemmGroup = 128;   // it must fit in a tile
constexpr double kExtremeCost = 16;          // of storing and ranking an extreme, in multiply-adds of a sampled GEMM
constexpr int64_t kMostSampledProducts = 8;  // for each element of the GEMM; past that it is quicker to store it

struct Request {
  int axis = 0;
  Index count;
  bool descending = false;
  bool wants_places = false;
  Range values;
  int64_t gemm_depth = 0;  // of a GEMM that only this sort needs, and whose elements can be computed again
};

struct Sorted {
  NodeId values;
  NodeId places;  // -1 unless they were wanted
};

class KeySorter {
 public:
  explicit KeySorter(Graph& graph) : graph_(graph) {}

  Sorted sort(NodeId x, const Request& request) {
    const Shape shape = graph_[x].shape;
    const Index& length = shape[request.axis];
    const NodeId places = graph_.iota(DType::I64, shape, coordinates(shape)[request.axis]);
    if (length.is(1)) return {x, places};
    if (length.range().high > INT_MAX / 2)
      fail("a sort takes at most {} elements a row, not {}", INT_MAX / 2, length.range().high);
    const SortKeys keys = keys_for(x, request, length.range().high);
    if (!keys.fit()) return by_halves(x, keys, request);
    if (const int64_t group = group_length(shape, request); group > 0) {
      const SortKeys padded = keys_for(x, request, length.range().high + group);
      if (padded.fit()) return narrowed(x, padded, request, group);
    }
    return by_keys(keys.encode(word(x), word(places)), keys, request, length, keys.ordered_bits());
  }

 private:
  Word word(NodeId id) const { return {&graph_, id}; }

  SortKeys keys_for(NodeId x, const Request& request, int64_t places) const {
    return {graph_[x].dtype, request.values, places, request.descending, request.wants_places};
  }

  /// The places are held to the row, so that a kernel which looks them up is safe on any keys.
  Sorted by_keys(Word unsorted, const SortKeys& keys, const Request& request, const Index& length, int ordered_bits) {
    const Word sorted = word(graph_.sort(unsorted.id, request.axis, request.count, false, 0, ordered_bits));
    const NodeId values = keys.elements(sorted).id;
    if (!request.wants_places) return {values, -1};
    const Word places = keys.places(sorted);
    const Word last = word(graph_.iota(graph_[places.id].dtype, {}, length - 1));
    return {values, places(Op::Minimum, last).to(DType::I64).id};
  }

  NodeId along(NodeId x, NodeId places, int axis) {
    const Index length = graph_[x].shape[axis];
    std::vector<Index> index = coordinates(graph_[places].shape);
    index[axis] = looked_up(0, length);
    return graph_.gather(x, {places}, {length}, index);
  }

  /// Elements of 64 bits leave no room for their places, so they are sorted by their low halves and then their high.
  Sorted by_halves(NodeId x, const SortKeys& keys, const Request& request) {
    const Word ordinals = keys.ordinals(word(x));
    Request half{request.axis, graph_[x].shape[request.axis], false, true, {INT_MIN, INT_MAX}};
    const NodeId first = sort(ordinals.to(DType::I32)(Op::Xor, INT_MIN).id, half).places;
    half.count = request.count;
    const NodeId high = along(ordinals(Op::ShiftRight, 32).to(DType::I32).id, first, request.axis);
    const NodeId places = along(first, sort(high, half).places, request.axis);
    return {along(x, places, request.axis), places};
  }

  static int64_t balanced_group(const Index& length, int64_t count, double ratio, int64_t longest) {
    const double ideal = std::sqrt(static_cast<double>(usual(length)) * ratio / static_cast<double>(count));
    return std::clamp(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(ideal * std::sqrt(2.0)))),
                      kShortestGroup, longest);
  }

  /// The length of the groups if a GEMM is to be computed again for the chosen ones, and otherwise 0.
  static int64_t gemm_group_length(const Shape& shape, const Request& request) {
    if (request.gemm_depth == 0) return 0;
    const Index& length = shape[request.axis];
    const int64_t count = request.count.range().high;
    const int64_t group =
        balanced_group(length, count, kExtremeCost / static_cast<double>(request.gemm_depth), kLongestGemmGroup);
    const bool pays = count * group * request.gemm_depth <= kMostSampledProducts * usual(length);
    return pays && length.range().low >= count * group ? group : 0;
  }

  /// 0 if the top-k is not to be narrowed.
  static int64_t group_length(const Shape& shape, const Request& request) {
    const Index& length = shape[request.axis];
    const int64_t count = request.count.range().high;
    if (usual(length) < std::max(kShortestNarrowed, kLeastRatio * count)) return 0;
    if (const int64_t group = gemm_group_length(shape, request); group > 0) return group;
    const int64_t group = balanced_group(length, count, 1, kLongestGroup);
    return product(usual(shape)) >= kLeastNarrowedElements && length.range().low >= count * group ? group : 0;
  }

  /// The best element of each whole group.
  NodeId extremes(NodeId x, const Request& request, int64_t group) {
    const int axis = request.axis;
    Shape shape = graph_[x].shape;
    shape[axis] = shape[axis] / group;
    shape.emplace_back(group);
    std::vector<Index> index = coordinates(shape);
    index[axis] = index[axis] * group + index.back();
    index.pop_back();
    const DType type = graph_[x].dtype;
    const Reducer best = request.descending ? Reducer::Max : is_float(type) ? Reducer::NanMin : Reducer::Min;
    return graph_.reduce(best, graph_.view(x, shape, index), {static_cast<int>(index.size())});
  }

  /// The elements after the last whole group are always among the candidates.
  Sorted narrowed(NodeId x, const SortKeys& keys, const Request& request, int64_t group) {
    const int axis = request.axis;
    Shape shape = graph_[x].shape;
    const bool samples_gemm = gemm_group_length(shape, request) > 0;
    const Index length = shape[axis];
    const bool whole = divisible(length, group);
    const NodeId chosen =
        sort(extremes(x, request, group), {axis, request.count, request.descending, true, request.values}).places;

    shape[axis] = (request.count + (whole ? 0 : 1)) * group;
    std::vector<Index> index = coordinates(shape);
    const Index slot = index[axis];
    index[axis] = slot / group;
    const NodeId groups = graph_.view(chosen, shape, index, less(index[axis], request.count),
                                      graph_.iota(DType::I64, {}, length / group));
    const Index bound = length / group + (whole ? 0 : 1);
    index[axis] = looked_up(0, bound) * group + slot % group;
    if (!whole) index[axis] = min(index[axis], length - 1);
    const NodeId candidates =
        samples_gemm ? sampled(graph_, x, groups, bound, index) : graph_.gather(x, {groups}, {bound}, index);
    const Word places =
        word(groups).to(DType::I32)(Op::Mul, group)(Op::Add, word(graph_.iota(DType::I32, shape, slot % group)));
    Word unsorted = keys.encode(word(candidates), places);
    if (!whole) {
      const Word inside = places(Op::Less, word(graph_.iota(DType::I32, {}, length)));
      unsorted = inside.choose(unsorted, unsorted.number(highest_integer(graph_[unsorted.id].dtype)));
    }
    return by_keys(unsorted, keys, request, length, 0);
  }

  Graph& graph_;
};

bool same_sort(const Node& a, const Node& b) {
  return std::tie(a.primitive, a.operands, a.axes, a.shape, a.descending) ==
         std::tie(b.primitive, b.operands, b.axes, b.shape, b.descending);
}

/// One for each live sort, in order. The two fields of a sort make the same request, and so share their nodes.
std::deque<Request> requests_of(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> sorts;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (live[id] && graph[id].primitive == Primitive::Sort) sorts.push_back(id);
  }
  if (sorts.empty()) return {};
  const std::vector<Range> ranges = value_ranges(graph);
  std::deque<Request> requests;
  for (const NodeId id : sorts) {
    const Node& node = graph[id];
    std::vector<NodeId> fields = sorts;
    std::erase_if(fields, [&](NodeId other) { return !same_sort(node, graph[other]); });
    const bool wants_places = std::ranges::any_of(fields, [&](NodeId field) { return graph[field].field == 1; });
    const bool is_whole = node.shape == graph[node.operands[0]].shape;
    requests.push_back({node.axes[0], node.shape[node.axes[0]], node.descending, wants_places, ranges[node.operands[0]],
                        is_whole ? 0 : private_gemm_depth(graph, node.operands[0], fields)});
  }
  return requests;
}

}  // namespace

Graph with_key_sorts(const Graph& graph) {
  std::deque<Request> requests = requests_of(graph);
  if (requests.empty()) return graph;
  return rewrite(graph, [&](Graph& copy, const Node& node) {
    if (node.primitive != Primitive::Sort) return copy.add(node);
    const Request request = std::move(requests.front());
    requests.pop_front();
    if (is_empty(node.shape)) return copy.iota(node.dtype, node.shape, 0);
    const Sorted sorted = KeySorter(copy).sort(node.operands[0], request);
    return node.field == 0 ? sorted.values : sorted.places;
  });
}

}  // namespace warpsmith
