#include "compiler/fuse/as_graph.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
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
    for (int n = 0; n < std::ssize(region_.tensors); ++n) {
      const TensorSpec& spec = region_.tensors[n];
      inputs_.push_back(
          region_.writes(n) ? -1 : graph_.input(port_name(n), spec.dtype, to_shape(spec.shape), {}, spec.alignment));
    }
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
    std::vector<Region::Store> stores = region_.stores;
    std::ranges::sort(stores, {}, &Region::Store::tensor);
    for (const Region::Store& store : stores) {
      const Shape flat = to_shape(region_.tensors[store.tensor].shape);
      const Bindings point = solve(store.offset, distinct_along(store.offset, all_).value(), coordinates(flat)[0]);
      graph_.output(port_name(store.tensor), seen_at(store.value, flat, point), {},
                    region_.tensors[store.tensor].alignment);
    }
    return std::move(graph_);
  }

 private:
  std::string port_name(int tensor) const { return fmt::format("{} ({})", region_.tensors[tensor].name, tensor); }

  NodeId seen_at(TermId id, const Shape& shape, const Bindings& point) {
    std::vector<Index> index;
    for (const Axis& axis : axes_[id]) index.push_back(axis.index().substitute(point));
    return graph_.view(nodes_[id], shape, index);
  }

  NodeId over(TermId id, const Axes& axes) { return seen_at(id, shape_of(axes), as_coordinates(axes)); }

  NodeId guarded(NodeId value, const Index& guard, const Axes& axes) {
    const Shape shape = shape_of(axes);
    return graph_.view(value, shape, coordinates(shape), guard.substitute(as_coordinates(axes)),
                       graph_.constant(graph_[value].dtype, 0));
  }

  NodeId load(const Term& term, const Axes& axes) {
    Bindings values = as_coordinates(axes);
    const std::vector<TermId> lookups = lookups_in(term.index);
    if (lookups.empty()) {
      return graph_.view(inputs_[term.tensor], shape_of(axes), {term.index.substitute(values)},
                         term.guard.substitute(values), graph_.constant(term.dtype, 0));
    }
    std::vector<NodeId> indices;
    Shape bounds;
    for (const TermId id : lookups) {
      bounds.emplace_back(region_.terms[id].bound);
      values[region_.terms.variable(id).as_atom()->name] = looked_up(static_cast<int>(indices.size()), bounds.back());
      indices.push_back(over(id, axes));
    }
    const Index offset = (term.index * term.guard).substitute(values);
    return guarded(graph_.gather(inputs_[term.tensor], indices, bounds, {offset}), term.guard, axes);
  }

  NodeId fold(const Term& term, const Axes& kept) {
    const Axes& folded = term.own.empty() ? region_.columns : term.own;
    Axes rows = kept;
    std::erase_if(rows, [&](const Axis& axis) { return find_axis(folded, axis.name) != nullptr; });
    const Axes flat = rows + Axes{{"(folded)", volume(folded)}};
    Bindings point = as_coordinates(flat);
    point.merge(point_at(folded, point.at("(folded)")));
    const NodeId elements = seen_at(term.operands[0], shape_of(flat), point);
    const int last = static_cast<int>(rows.size());
    if (term.kind == Kind::Reduce) return graph_.reduce(term.reducer, elements, {last}, term.field, term.tf32);
    std::vector<Index> index;
    for (const Axis& axis : rows) index.push_back(axis.index().substitute(as_coordinates(kept)));
    index.push_back(position_in(folded).substitute(as_coordinates(kept)));
    return graph_.view(graph_.scan(term.reducer, elements, last, term.field), shape_of(kept), index);
  }

  NodeId node_for(TermId id) {
    const Term& term = region_.terms[id];
    const Axes& axes = axes_[id];
    switch (term.kind) {
      case Kind::Constant:
        return graph_.add({.primitive = Primitive::Constant, .dtype = term.dtype, .value = term.value});
      case Kind::Iota:
        return graph_.iota(term.dtype, shape_of(axes), term.index.substitute(as_coordinates(axes)));
      case Kind::Load:
        return load(term, axes);
      case Kind::Lookup:
        return guarded(over(term.operands[0], axes), term.guard, axes);
      case Kind::Apply: {
        Node node{Primitive::Elementwise, term.dtype, {}, {}, term.op};
        for (const TermId operand : term.operands) node.operands.push_back(over(operand, axes));
        return graph_.add(node);
      }
      default:
        return fold(term, axes);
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

Graph as_graph(const Region& region) { return GraphMaker(region).make(); }

}  // namespace warpsmith
