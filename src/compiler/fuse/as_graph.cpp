#include "compiler/fuse/as_graph.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/totals.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

using Kind = Term::Kind;

Shape shape_of(const Axes& axes) {
  Shape shape;
  for (const Axis& axis : axes) shape.emplace_back(axis.extent);
  return shape;
}

Bindings as_coordinates(const Axes& axes) {
  const std::vector<Index> point = coordinates(shape_of(axes));
  Bindings values;
  for (size_t d = 0; d < axes.size(); ++d) values[axes[d].name] = point[d];
  return values;
}

/// Each term becomes a tensor with a dimension for each axis that it varies along.
class GraphMaker {
 public:
  explicit GraphMaker(const Region& region) : region_(region), all_(region.rows + region.columns) {}

  Graph make() {
    for (int n = 0; n < std::ssize(region_.tensors); ++n) inputs_.push_back(region_.writes(n) ? -1 : input(n));
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      for (const Axis& axis : region_.terms[id].own) {
        if (find_axis(all_, axis.name) == nullptr) all_.push_back(axis);
      }
    }
    axes_.resize(region_.terms.size());
    for (const Axis& axis : all_) {
      const std::vector<bool> varies = region_.terms.varying({axis}, region_.columns);
      for (TermId id = 0; id < region_.terms.size(); ++id) {
        if (varies[id]) axes_[id].push_back(axis);
      }
    }
    for (TermId id = 0; id < region_.terms.size(); ++id) nodes_.push_back(node_for(id));
    const bool updates = !std::ranges::all_of(region_.stores, [&](const auto& store) { return fills(store); });
    for (int n = 0; n < std::ssize(region_.tensors); ++n) {
      if (!region_.writes(n)) continue;
      NodeId value = updates ? input(n) : -1;
      for (const Region::Store& store : region_.stores) {
        if (store.tensor == n) value = updates ? scattered(store, value) : filled(store);
      }
      graph_.output(port_name(n) + (updates ? ".new" : ""), value, {}, region_.tensors[n].alignment);
    }
    return std::move(graph_);
  }

 private:
  /// A gather's or a scatter's index operands, and the variables that stand for them and for the axes.
  struct Lookups {
    std::vector<NodeId> indices;
    Shape bounds;
    Bindings values;
  };

  std::string port_name(int tensor) const { return fmt::format("{} ({})", region_.tensors[tensor].name, tensor); }
  Shape flat(int tensor) const { return {region_.tensors[tensor].span()}; }

  NodeId input(int tensor) {
    const TensorSpec& spec = region_.tensors[tensor];
    return graph_.input(port_name(tensor), spec.dtype, flat(tensor), {}, spec.alignment);
  }

  bool fills(const Region::Store& store) const {
    const std::optional<Axes> axes = distinct_along(store.offset, all_);
    return axes && volume(*axes) == region_.tensors[store.tensor].span() && store.guard.is(1) && !store.reducer;
  }

  NodeId filled(const Region::Store& store) {
    const Shape shape = flat(store.tensor);
    return seen_at(store.value, shape, solve(store.offset, *distinct_along(store.offset, all_), coordinates(shape)[0]));
  }

  NodeId scattered(const Region::Store& store, NodeId base) {
    const Axes axes = region_.per_column(store) ? region_.rows + region_.columns : region_.rows;
    const Lookups at = lookups(store.offset + store.guard, axes);
    return graph_.scatter(store.reducer, base, graph_.convert(Op::Cast, over(store.value, axes), graph_[base].dtype),
                          at.indices, at.bounds, {store.offset.substitute(at.values)},
                          store.guard.substitute(at.values));
  }

  Lookups lookups(const Index& index, const Axes& axes) {
    Lookups found{.values = as_coordinates(axes)};
    for (const TermId id : lookups_in(index)) {
      found.values[region_.terms.variable(id).as_atom()->name] =
          looked_up(static_cast<int>(found.indices.size()), found.bounds.emplace_back(region_.terms[id].bound));
      found.indices.push_back(over(id, axes));
    }
    return found;
  }

  NodeId seen_at(TermId id, const Shape& shape, const Bindings& point) {
    std::vector<Index> index;
    for (const Axis& axis : axes_[id]) index.push_back(axis.index().substitute(point));
    return graph_.view(nodes_[id], shape, index);
  }

  NodeId over(TermId id, const Axes& axes) { return seen_at(id, shape_of(axes), as_coordinates(axes)); }

  NodeId guarded(NodeId value, const Index& guard, const Axes& axes) {
    const Shape shape = shape_of(axes);
    const NodeId zero = graph_.constant(graph_[value].dtype, 0);
    const Lookups at = lookups(guard, axes);
    if (at.indices.empty()) return graph_.view(value, shape, coordinates(shape), guard.substitute(at.values), zero);
    const NodeId truths = graph_.iota(DType::Bool, {2}, coordinates({2})[0]);
    const NodeId holds = graph_.gather(truths, at.indices, at.bounds, {guard.substitute(at.values)});
    return graph_.elementwise(Op::Where, {holds, value, zero});
  }

  /// One that depends on lookups is read from a table of the values that it may have.
  NodeId position(const Term& term, const Axes& axes) {
    const Lookups at = lookups(term.index, axes);
    const Index value = term.index.substitute(at.values);
    if (at.indices.empty()) return graph_.iota(term.dtype, shape_of(axes), value);
    const Range range = value.range();
    const Shape shape = {range.high - range.low + 1};
    const NodeId table = graph_.iota(term.dtype, shape, coordinates(shape)[0] + range.low);
    return graph_.gather(table, at.indices, at.bounds, {value - range.low});
  }

  NodeId load(const Term& term, const Axes& axes) {
    const Index offset = term.index * term.guard;
    const Lookups at = lookups(offset + term.guard, axes);
    if (!at.indices.empty()) {
      const NodeId gathered =
          graph_.gather(inputs_[term.tensor], at.indices, at.bounds, {offset.substitute(at.values)});
      return guarded(gathered, term.guard, axes);
    }
    return graph_.view(inputs_[term.tensor], shape_of(axes), {term.index.substitute(at.values)},
                       term.guard.substitute(at.values), graph_.constant(term.dtype, 0));
  }

  NodeId reduction(const Term& term, const Axes& kept) {
    const Axes& reduced = term.own.empty() ? region_.columns : term.own;
    Axes rows = kept;
    std::erase_if(rows, [&](const Axis& axis) { return find_axis(reduced, axis.name) != nullptr; });
    const Axes merged = rows + Axes{{"(reduced)", volume(reduced)}};
    Bindings point = as_coordinates(merged);
    point.merge(point_at(reduced, point.at("(reduced)")));
    NodeId elements = seen_at(term.operands[0], shape_of(merged), point);
    if (term.reducer == Reducer::Sum && !lookups_in(term.guard).empty() && reduced.size() == 1)
      elements = guarded(elements, term.guard, rows + reduced);
    const int last = static_cast<int>(rows.size());
    if (term.kind == Kind::Reduce) return graph_.reduce(term.reducer, elements, {last}, term.field, term.tf32);
    std::vector<Index> index;
    for (const Axis& axis : rows) index.push_back(axis.index().substitute(as_coordinates(kept)));
    index.push_back(position_in(reduced).substitute(as_coordinates(kept)));
    return graph_.view(graph_.scan(term.reducer, elements, last, term.field), shape_of(kept), index);
  }

  NodeId sorted(const Term& term, const Axes& kept) {
    const NodeId keys = term.operands[0];
    Axes axes = axes_[keys];
    std::erase(axes, term.own[0]);
    std::vector<Index> index;
    for (const Axis& axis : axes) index.push_back(axis.index().substitute(as_coordinates(kept)));
    index.push_back(term.index.substitute(as_coordinates(kept)));
    const NodeId all = graph_.sort(over(keys, axes + term.own), static_cast<int>(axes.size()), volume(term.own));
    return graph_.view(all, shape_of(kept), index);
  }

  NodeId node_for(TermId id) {
    const Term& term = region_.terms[id];
    const Axes& axes = axes_[id];
    switch (term.kind) {
      case Kind::Constant:
        return graph_.add({.primitive = Primitive::Constant, .dtype = term.dtype, .value = term.value});
      case Kind::Iota:
        return position(term, axes);
      case Kind::Load:
        return load(term, axes);
      case Kind::Lookup:
        return guarded(over(term.operands[0], axes), term.guard, axes);
      case Kind::Apply: {
        Node node{Primitive::Elementwise, term.dtype, {}, {}, term.op};
        for (const TermId operand : term.operands) node.operands.push_back(over(operand, axes));
        return graph_.add(node);
      }
      case Kind::Sort:
        return sorted(term, axes);
      default:
        return reduction(term, axes);
    }
  }

  const Region& region_;
  Axes all_;
  Graph graph_;
  std::vector<NodeId> inputs_;
  std::vector<Axes> axes_;
  std::vector<NodeId> nodes_;
};

}  // namespace

Graph as_graph(const Region& region) {
  Region plain = region;
  for (Region::Store& store : plain.stores) {
    if (!store.total) continue;
    const TermId total = reduced(plain.terms, store.value, *store.total, axes_under_totals(region));
    store.value = plain.terms.apply(Op::Cast, {total}, plain.tensors[store.tensor].dtype);
  }
  return GraphMaker(plain).make();
}

}  // namespace warpsmith
