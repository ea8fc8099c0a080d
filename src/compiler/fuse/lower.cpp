#include "compiler/fuse/lower.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/fuse/graph_passes.h"
#include "ir/reducer_state.h"
#include "ir/support/error.h"
#include "ir/support/reversed.h"

namespace warpsmith {
namespace {

Index offset_of(const std::vector<Index>& point, const SizedTensor& spec) {
  const Shape strides = spec.sized_strides();
  Index offset;
  for (size_t d = 0; d < point.size(); ++d) offset = offset + point[d] * strides[d];
  return offset;
}

/// The sizes of `shape` that are in `axes`, or those that are not.
Shape sizes_among(const Shape& shape, const std::vector<int>& axes, bool among) {
  Shape sizes;
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (std::ranges::binary_search(axes, d) == among) sizes.push_back(shape[d]);
  }
  return sizes;
}

/// The point of a reduction's operand with the coordinates `kept`, at a position among the reduced axes.
std::vector<Index> reduced_point(std::vector<Index> kept, const Index& position, const Shape& shape,
                                 const std::vector<int>& axes) {
  const std::vector<Index> reduced = unflatten(position, sizes_among(shape, axes, true));
  for (size_t n = 0; n < axes.size(); ++n) kept.insert(kept.begin() + axes[n], reduced[n]);
  return kept;
}

/// The strides of a GEMM's result, along whose axes so many operands move. No tile runs along the batch, which both
/// or neither move along, so its last axes go outside the others.
Shape with_batch_outside(const Shape& shape, const std::vector<size_t>& moving) {
  const auto batch = static_cast<size_t>(moving.rend() - std::find(moving.rbegin(), moving.rend(), 1));
  const auto first_own = static_cast<size_t>(std::ranges::find(moving, 1) - moving.begin());
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (first_own < batch) std::rotate(&order[first_own], order.data() + batch, order.data() + order.size());
  Shape strides(shape.size());
  Index stride = 1;
  for (const size_t d : reversed(order)) strides[d] = std::exchange(stride, stride * shape[d]);
  return strides;
}

}  // namespace

StageLowering::Point StageLowering::start(const Shape& shape) {
  region_.rows = {Axis::of("p", element_count(shape))};
  return unflatten(region_.rows[0].index(), shape);
}

void StageLowering::compute(NodeId id) {
  const Node& node = graph_[id];
  shape_ = node.shape;
  if (node.primitive == Primitive::Ragged && homes_[id] < 0) {
    result_ = roundings_.settled(region_.terms, id, ragged_reduction(node));
    return;
  }
  if (entries_.has(id) && homes_[id] < 0) {
    point_ = start_ragged(entries_.offsets[id], node.shape);
    result_ = value_at(id, point_, 1);
    return;
  }
  if (node.primitive == Primitive::Sort && homes_[id] < 0) {
    result_ = sorted(node);
    return;
  }
  const bool reduces =
      node.primitive == Primitive::Scan || (node.primitive == Primitive::Reduce && !is_unrolled(graph_, node));
  if (reduces && homes_[id] < 0) {
    result_ = roundings_.settled(region_.terms, id, reduction(node));
    return;
  }
  point_ = start(node.shape);
  result_ = value_at(node.primitive == Primitive::Scatter && homes_[id] < 0 ? node.operands[0] : id, point_, 1);
}

TermId StageLowering::reduction(const Node& node) {
  const Shape& shape = graph_[node.operands[0]].shape;
  slides_ = is_convolution(graph_, node);
  point_ = start(sizes_among(shape, node.axes, false));
  region_.columns = {Axis::of("q", element_count(sizes_among(shape, node.axes, true)))};
  const Index column = region_.columns[0].index();
  const Point element_point = reduced_point(point_, column, shape, node.axes);
  const bool scans = node.primitive == Primitive::Scan;
  if (scans) point_ = element_point;
  const bool finds = finds_index(*node.reducer);
  const TermId element = value_at(node.operands[0], element_point, 1);
  return region_.terms.add({.kind = scans ? Term::Kind::Scan : Term::Kind::Reduce,
                            .dtype = node.dtype,
                            .operands = {finds ? region_.terms.rounded(element) : element},
                            .index = finds ? column : 0,
                            .reducer = *node.reducer,
                            .field = node.field,
                            .tf32 = node.tf32});
}

TermId StageLowering::sorted(const Node& node) {
  const Shape& shape = graph_[node.operands[0]].shape;
  const Point row = start(sizes_among(shape, node.axes, false));
  const Axis own = Axis::of("key", shape[node.axes[0]]);
  region_.columns = {Axis::of("q", node.shape[node.axes[0]])};
  const Index rank = region_.columns[0].index();
  point_ = reduced_point(row, rank, node.shape, node.axes);
  const TermId key = value_at(node.operands[0], reduced_point(row, own.index(), shape, node.axes), 1);
  return region_.terms.add({.kind = Term::Kind::Sort,
                            .dtype = node.dtype,
                            .operands = {key},
                            .index = rank,
                            .field = node.ordered_bits,
                            .own = {own}});
}

StageLowering::Point StageLowering::start_ragged(NodeId offsets, Shape shape) {
  const Index entries = shape[0];
  shape[0] = graph_[offsets].shape[0] - 1;
  Point point = start(shape);
  region_.columns = {Axis::of("q", entries)};
  row_ = std::exchange(point[0], region_.columns[0].index());
  const auto offset = [&](const Index& row) {
    return region_.terms.lookup(value_at(offsets, {row}, 1), entries + 1, 1);
  };
  const Index first = offset(row_);
  inside_ = both(less_equal(first, point[0]), less(point[0], offset(row_ + 1)));
  return point;
}

TermId StageLowering::ragged_reduction(const Node& node) {
  point_ = start_ragged(node.operands[1], graph_[node.operands[0]].shape);
  const TermId element = value_at(node.operands[0], point_, 1);
  point_[0] = row_;
  return region_.terms.add({.kind = Term::Kind::Reduce,
                            .dtype = node.dtype,
                            .operands = {element},
                            .guard = std::exchange(inside_, 1),
                            .reducer = *node.reducer,
                            .field = node.field,
                            .tf32 = node.tf32});
}

TermId StageLowering::inner_reduction(NodeId id, const Point& point, const Index& guard) {
  const Node& node = graph_[id];
  const Shape& shape = graph_[node.operands[0]].shape;
  const Axis own = Axis::of(fmt::format("inner{}", id), element_count(sizes_among(shape, node.axes, true)));
  const bool finds = finds_index(*node.reducer);
  const TermId element = value_at(node.operands[0], reduced_point(point, own.index(), shape, node.axes), guard);
  return region_.terms.add({.kind = Term::Kind::Reduce,
                            .dtype = node.dtype,
                            .operands = {finds ? region_.terms.rounded(element) : element},
                            .index = finds ? own.index() : 0,
                            .reducer = *node.reducer,
                            .field = node.field,
                            .own = {own}});
}

Shape StageLowering::natural_strides(int densest) const {
  Shape row_major = row_major_strides(shape_);
  if (densest >= 0) {
    for (int d = densest + 1; d < std::ssize(shape_); ++d) row_major[d] = row_major[d] * shape_[densest];
    row_major[densest] = 1;
    return row_major;
  }
  if (region_.has(Term::Kind::Scan) || sort_in(region_) || !row_.is(0)) return row_major;
  // The tensor that was made last goes first, since its kernel is the one that the stage may join.
  std::vector<TermId> loads;
  for (TermId id = 0; id < region_.terms.size(); ++id) {
    if (region_.terms[id].kind == Term::Kind::Load) loads.push_back(id);
  }
  const auto last_input = static_cast<int>(graph_.inputs().size()) - 1;
  std::ranges::stable_sort(loads, std::greater{},
                           [&](TermId id) { return std::max(region_.terms[id].tensor, last_input); });
  std::vector<size_t> moving(shape_.size());  // the loads that move along each axis
  for (const TermId id : loads) {
    const Term& load = region_.terms[id];
    const Index offset = at_usual_sizes(load.index);
    const auto offset_at = [&](int64_t row) {
      return offset.evaluate([&](const std::string& name) { return name == "p" ? row : 0; });
    };
    std::vector<std::pair<int64_t, size_t>> steps;
    for (size_t d = 0; d < shape_.size(); ++d) {
      if (!shape_[d].is(1)) steps.emplace_back(std::abs(offset_at(usual(row_major[d])) - offset_at(0)), d);
    }
    for (const auto& [step, d] : steps) moving[d] += step > 0 ? 1 : 0;
    std::ranges::sort(steps);
    // A convolution does not move along its result's channels, and leaves room for the input's between its pixels.
    const bool is_channels_last = slides_ && steps.size() > 2 && steps[1].first >= kFewestChannels;
    if (steps.empty() || (steps[0].first == 0 && !is_channels_last)) continue;
    Index stride = 1;
    for (const auto& [step, d] : steps) row_major[d] = std::exchange(stride, stride * shape_[d]);
    return row_major;
  }
  const bool is_gemm = loads.size() == 2 && !slides_ && region_.has(Term::Kind::Reduce);
  return is_gemm ? with_batch_outside(shape_, moving) : row_major;
}

Region StageLowering::store_into(int tensor) {
  const SizedTensor& spec = tensors_[tensor];
  region_.stores = {{tensor, offset_of(point_, spec), region_.terms.apply(Op::Cast, {result_}, spec.dtype), inside_}};
  return std::move(region_);
}

Region StageLowering::scatter_into(NodeId id, int tensor) {
  const Node& node = graph_[id];
  const Point point = start(graph_[node.operands[1]].shape);
  const Bindings values = variables(node, point, 1);
  const Index offset = offset_of(substituted(node.index, values), tensors_[tensor]);
  const Index valid = both(node.valid.substitute(values), unread_in_range(node, point, 1, lookups_in(offset)));
  region_.stores = {{tensor, offset, value_at(node.operands[1], point, 1), valid, node.reducer}};
  return std::move(region_);
}

TermId StageLowering::value_at(NodeId id, const Point& point, const Index& guard) {
  const Node& node = graph_[id];
  Terms& terms = region_.terms;
  // An empty tensor is read only under a guard that never holds.
  if (guard.is(0) || is_empty(node.shape)) {
    return terms.constant(node.dtype, {});
  }
  if (node.shape.empty() && !(point.empty() && guard.is(1))) return value_at(id, {}, 1);
  if (homes_[id] >= 0) {
    const SizedTensor& spec = tensors_[homes_[id]];
    return terms.apply(Op::Cast, {terms.load(homes_[id], spec.dtype, offset_of(point, spec), guard)}, node.dtype);
  }
  Point key = point;
  key.push_back(guard);
  for (auto [at, end] = values_.equal_range(id); at != end; ++at) {
    if (at->second.first == key) return at->second.second;
  }
  const bool is_inner = node.primitive == Primitive::Reduce && entries_.has(id);
  const TermId value =
      roundings_.settled(terms, id, is_inner ? inner_reduction(id, point, guard) : derive(node, point, guard));
  values_.emplace(id, std::pair(std::move(key), value));
  return value;
}

TermId StageLowering::derive(const Node& node, const Point& point, const Index& guard) {
  Terms& terms = region_.terms;
  switch (node.primitive) {
    case Primitive::Constant:
      return terms.constant(node.dtype, node.value);
    case Primitive::Iota:
      return terms.iota(node.dtype, node.index[0].substitute(at_coordinates(point)));
    case Primitive::Elementwise: {
      std::vector<TermId> operands;
      for (const NodeId operand : node.operands) operands.push_back(value_at(operand, point, guard));
      return terms.apply(node.op, operands, node.dtype);
    }
    case Primitive::View:
    case Primitive::Gather:
      return view(node, point, guard);
    case Primitive::Reduce:
      return unrolled_reduction(node, point, guard);
    case Primitive::Repeat: {
      Point in_rows = point;
      in_rows[0] = row_;
      return value_at(node.operands[0], in_rows, guard);
    }
    default:
      bug("a stage is read before it is made");
  }
}

Bindings StageLowering::variables(const Node& node, const Point& point, const Index& guard) {
  Point lookups;
  const size_t first = node.operands.size() - node.bounds.size();
  for (size_t n = 0; n < node.bounds.size(); ++n) {
    if (node.bounds[n].is(0)) fail("an index looks into a dimension of size 0");
    lookups.push_back(region_.terms.lookup(value_at(node.operands[first + n], point, guard), node.bounds[n], guard));
  }
  return at_coordinates(point, lookups);
}

Index StageLowering::unread_in_range(const Node& node, const Point& point, const Index& guard,
                                     const std::vector<TermId>& readers) {
  // Ragged strategies take their lookups as they are, and a sparse matrix's have been checked.
  if (node.bounds.empty() || !inside_.is(1)) return 1;
  Terms& terms = region_.terms;
  const std::vector<TermId> read = terms.needed_by(readers);
  const size_t first = node.operands.size() - node.bounds.size();
  Index in_range = 1;
  for (size_t n = 0; n < node.bounds.size(); ++n) {
    const TermId position = value_at(node.operands[first + n], point, guard);
    const auto looks_it_up = [&](TermId id) {
      return terms[id].kind == Term::Kind::Lookup && terms[id].operands[0] == position;
    };
    const bool is_data = terms[position].kind != Term::Kind::Iota && terms[position].kind != Term::Kind::Constant;
    if (!is_data || std::ranges::any_of(read, looks_it_up)) continue;
    // Under the same bound, the condition would be simplified away.
    const TermId wide = terms.apply(Op::Cast, {position}, DType::I64);
    const TermId is_below = terms.apply(Op::Less, {wide, terms.iota(DType::I64, node.bounds[n])});
    const TermId kept = terms.apply(Op::Where, {is_below, wide, terms.iota(DType::I64, -1)});
    in_range = both(in_range, less(terms.lookup(kept, node.bounds[n] + 1, guard), node.bounds[n]));
  }
  return in_range;
}

TermId StageLowering::view(const Node& node, const Point& point, const Index& guard) {
  Terms& terms = region_.terms;
  const Bindings values = variables(node, point, guard);
  const Index valid = node.valid.substitute(values);
  const TermId source = value_at(node.operands[0], substituted(node.index, values), both(guard, valid));
  if (const Index checked = unread_in_range(node, point, guard, {source}); !checked.is(1))
    return terms.apply(Op::Where, {terms.iota(DType::Bool, checked), source, terms.constant(node.dtype, {})});
  if (valid.is(1)) return source;
  const TermId otherwise = value_at(node.operands[1], point, both(guard, negate(valid)));
  TermId loaded = source;
  while (terms[loaded].kind == Term::Kind::Apply && converts(terms[loaded].op)) loaded = terms[loaded].operands[0];
  const bool gives_zero =
      terms[loaded].kind == Term::Kind::Load && both(terms[loaded].guard, valid) == terms[loaded].guard;
  if (gives_zero && otherwise == terms.constant(node.dtype, {})) return source;
  return terms.apply(Op::Where, {terms.iota(DType::Bool, valid), source, otherwise});
}

TermId StageLowering::unrolled_reduction(const Node& node, const Point& point, const Index& guard) {
  const Shape& shape = graph_[node.operands[0]].shape;
  TermId total = -1;
  for (int64_t n = 0; n < product(to_extents(sizes_among(shape, node.axes, true))); ++n) {
    const TermId element = value_at(node.operands[0], reduced_point(point, n, shape, node.axes), guard);
    total = n == 0 ? element : region_.terms.apply(reducer_op(*node.reducer), {total, element});
  }
  return total;
}

}  // namespace warpsmith
