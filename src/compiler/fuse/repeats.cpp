#include "compiler/fuse/repeats.h"

#include <algorithm>
#include <climits>

#include "compiler/fuse/digits.h"
#include "ir/index_text.h"
#include "ir/polynomial.h"

namespace warpsmith {
namespace {

// Up to these, comparing every pair of indices is quicker than clearing and filling a table of their targets.
constexpr double kPairsInOneLaunch = 1 << 22;
constexpr double kPairsForEachTarget = 8;

bool is_wide_integer(DType dtype) { return is_integer(dtype) && size_of(dtype) >= 4; }

/// Sees each coordinate of a scatter's target as an expression of positions, plus data.
class Targets {
 public:
  Targets(const Graph& graph, const Node& scatter)
      : graph_(graph), scatter_(scatter), axes_(coordinate_axes(graph[scatter.operands[1]].shape)) {
    for (size_t n = 0; n < scatter.bounds.size(); ++n)
      lookups_.push_back(term_of(scatter.operands[n + 2], coordinates(graph[scatter.operands[1]].shape)));
  }

  const Axes& axes() const { return axes_; }

  /// The axes that the target does not settle. It settles those along which a coordinate never repeats, once the
  /// axes that the coordinate's data vary along are settled.
  Axes open_axes() const {
    Axes open = axes_;
    std::erase_if(open, [](const Axis& axis) { return axis.longest() <= 1; });
    std::vector<Index> candidates = scatter_.index;
    candidates.push_back(flatten(scatter_.index, scatter_.shape));
    for (size_t before = open.size() + 1; open.size() < before;) {
      before = open.size();
      for (const Index& coordinate : candidates) {
        const Axes settled = settled_by(coordinate, open);
        std::erase_if(open, [&](const Axis& axis) { return find_axis(settled, axis.name) != nullptr; });
      }
    }
    return open;
  }

  bool looks_up_along(const Axis& axis) const {
    const std::vector<bool> varying = terms_.varying({axis}, {});
    return std::ranges::any_of(lookups_, [&](TermId id) { return varying[id]; });
  }

  bool varies(const Index& index, const Axes& axes) const {
    const std::vector<bool> varying = terms_.varying(axes, {});
    for (size_t n = 0; n < lookups_.size(); ++n) {
      if (varying[lookups_[n]] && index.uses(lookup_name(n))) return true;
    }
    return uses_any(index, axes);
  }

 private:
  static std::string lookup_name(size_t n) { return "k" + std::to_string(n); }

  TermId term_of(NodeId id, const std::vector<Index>& point) {
    const auto key = std::pair(id, text_of(point));
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const TermId term = derived(id, graph_[id].shape.empty() ? std::vector<Index>() : point);
    return known_[key] = term;
  }

  TermId derived(NodeId id, const std::vector<Index>& point) {
    const Node& node = graph_[id];
    if (node.primitive == Primitive::Constant) return terms_.constant(node.dtype, node.value);
    if (node.primitive == Primitive::Iota)
      return terms_.iota(node.dtype, node.index[0].substitute(at_coordinates(point)));
    if (is_plain_view(node)) return term_of(node.operands[0], substituted(node.index, at_coordinates(point)));
    if (node.primitive != Primitive::Elementwise || is_float(node.dtype))
      return terms_.load(id, node.dtype, flatten(point, node.shape));
    std::vector<TermId> operands;
    for (const NodeId operand : node.operands) operands.push_back(term_of(operand, point));
    return terms_.apply(node.op, operands, node.dtype);
  }

  /// A term less what is the same all along the open axes, if that leaves positions alone.
  std::optional<Index> positions_in(TermId id, const std::vector<bool>& varying) const {
    const Term& term = terms_[id];
    if (!varying[id]) return Index(0);
    if (!is_wide_integer(term.dtype)) return std::nullopt;
    if (term.kind == Term::Kind::Iota) return term.index;
    if (term.kind != Term::Kind::Apply) return std::nullopt;
    if (term.op == Op::Cast) return positions_in(term.operands[0], varying);
    if (term.op != Op::Add && term.op != Op::Sub) return std::nullopt;
    const std::optional<Index> left = positions_in(term.operands[0], varying);
    const std::optional<Index> right = left ? positions_in(term.operands[1], varying) : std::nullopt;
    if (!left || !right) return std::nullopt;
    return term.op == Op::Add ? *left + *right : *left - *right;
  }

  Axes settled_by(Index coordinate, const Axes& open) const {
    const std::vector<bool> varying = terms_.varying(open, {});
    for (size_t n = 0; n < lookups_.size(); ++n) {
      if (!coordinate.uses(lookup_name(n))) continue;
      const std::optional<Index> positions = positions_in(lookups_[n], varying);
      if (!positions) return {};
      const Index lookup = looked_up(static_cast<int>(n), scatter_.bounds[n]);
      coordinate = coordinate + coefficient_of(coordinate, lookup_name(n)) * (*positions - lookup);
    }
    for (const Axis& axis : axes_) {
      if (find_axis(open, axis.name) == nullptr)
        coordinate = coordinate - coefficient_of(coordinate, axis.name) * axis.index();
    }
    return distinct_along(coordinate, open).value_or(Axes());
  }

  const Graph& graph_;
  const Node& scatter_;
  const Axes axes_;
  Terms terms_;
  std::vector<TermId> lookups_;
  std::map<std::pair<NodeId, std::string>, TermId> known_;
};

/// Each row's keys are below `count`. Gives, for each, the place in its row of the last that is equal to it.
NodeId last_equal(Graph& graph, NodeId keys, const Index& count) {
  const Shape shape = graph[keys].shape;
  const DType type = graph[keys].dtype;
  const NodeId none = graph.integer_constant(type, -1);
  const double pairs = static_cast<double>(usual(shape[1])) * static_cast<double>(usual(shape[1]));
  if (pairs * static_cast<double>(usual(shape[0])) <= kPairsInOneLaunch ||
      pairs <= kPairsForEachTarget * static_cast<double>(usual(count))) {
    const Shape all = {shape[0], shape[1], shape[1]};
    const std::vector<Index> at = coordinates(all);
    const NodeId own = graph.view(keys, all, {at[0], at[1]});
    const NodeId meets = graph.elementwise(Op::Equal, {own, graph.view(keys, all, {at[0], at[2]})});
    return graph.reduce(Reducer::Max, graph.elementwise(Op::Where, {meets, graph.iota(type, all, at[2]), none}), {2});
  }
  const std::vector<Index> at = coordinates(shape);
  const std::vector<Index> slot = {at[0], looked_up(0, count)};
  const NodeId empty = graph.view(none, {shape[0], count}, {});
  const NodeId table = graph.scatter(Reducer::Max, empty, graph.iota(type, shape, at[1]), {keys}, {count}, slot);
  return graph.gather(table, {keys}, {count}, slot);
}

}  // namespace

std::map<int, int> slab_axes(const Graph& graph, const Node& scatter) {
  const Targets targets(graph, scatter);
  std::map<int, int> slabs;
  for (int own = 0; own < std::ssize(targets.axes()); ++own) {
    const Axis& axis = targets.axes()[own];
    const auto varies = [&](const Index& index) { return targets.varies(index, {axis}); };
    const auto d = std::ranges::find(scatter.index, axis.index()) - scatter.index.begin();
    if (d < std::ssize(scatter.index) && scatter.shape[d] == axis.length() && !targets.looks_up_along(axis) &&
        std::ranges::count_if(scatter.index, varies) == 1 && !varies(scatter.valid))
      slabs[static_cast<int>(d)] = own;
  }
  return slabs;
}

bool has_distinct_targets(const Graph& graph, const Node& scatter) {
  return Targets(graph, scatter).open_axes().empty();
}

std::optional<Repeats> find_repeats(Graph& graph, const Node& scatter) {
  const Targets targets(graph, scatter);
  const Axes open = targets.open_axes();
  if (open.empty()) return std::nullopt;

  // A key numbers the coordinates in which rivals may differ. An update that is left out has the key 0.
  std::vector<Index> contested;
  Shape extents;
  for (size_t d = 0; d < scatter.index.size(); ++d) {
    if (!targets.varies(scatter.index[d], open)) continue;
    contested.push_back(scatter.index[d]);
    extents.push_back(scatter.shape[d]);
  }
  const Index key = (flatten(contested, extents) + 1) * scatter.valid;
  const Index count = element_count(extents) + 1;
  Axes batch = targets.axes();
  std::erase_if(
      batch, [&](const Axis& axis) { return find_axis(open, axis.name) != nullptr || !targets.varies(key, {axis}); });

  const Shape shape = {length_of(batch), length_of(open)};
  const std::vector<Index> at = coordinates(shape);
  Bindings values = point_at(batch, at[0]);
  values.merge(point_at(open, at[1]));
  std::vector<Index> point;
  for (const Axis& axis : targets.axes()) point.push_back(values[axis.name]);
  std::vector<NodeId> indices;
  for (size_t n = 2; n < scatter.operands.size(); ++n) indices.push_back(graph.view(scatter.operands[n], shape, point));
  const DType type = std::max(count.range().high, shape[1].range().high) < INT_MAX ? DType::I32 : DType::I64;
  const NodeId keys = indices.empty() ? graph.iota(type, shape, key.substitute(values))
                                      : graph.gather(graph.iota(type, {count}, coordinates({count})[0]), indices,
                                                     scatter.bounds, {key.substitute(values)});

  const NodeId last = last_equal(graph, keys, count);
  const NodeId is_last = graph.elementwise(Op::Equal, {last, graph.iota(type, shape, at[1])});
  const Shape domain = graph[scatter.operands[1]].shape;
  const auto spread = [&](NodeId id) { return graph.view(id, domain, {position_in(batch), position_in(open)}); };
  return Repeats{open, spread(last), spread(graph.convert(Op::Cast, is_last, DType::I32))};
}

}  // namespace warpsmith
