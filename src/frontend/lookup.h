#pragma once

#include <optional>
#include <vector>

#include "frontend/lower.h"
#include "frontend/tensor.h"
#include "ir/support/error.h"

namespace warpsmith::aten {

/// Which element of a tensor each element of `shape` stands for, where some coordinates are read from index tensors.
struct Lookup {
  explicit Lookup(const Shape& space) : shape(space), at(coordinates(space)) {}

  /// Gives the coordinate that `positions`, already in `shape`, holds along an axis of `extent`.
  Index through(const Tensor& positions, const Index& extent) {
    if (extent.is(0)) fail<Unsupported>("it indexes an axis with no elements");
    indices.push_back(positions.id());
    bounds.push_back(extent);
    return looked_up(static_cast<int>(indices.size()) - 1, extent);
  }

  Tensor read(const Tensor& x) const { return {x.graph(), x.graph().gather(x.id(), indices, bounds, index)}; }

  Tensor write(std::optional<Reducer> reducer, const Tensor& base, const Tensor& updates) const {
    if (is_empty(shape)) return base;
    // Reducing in the stored type would round at every update, and has no atomic instruction for the narrow types.
    const DType dtype = !reducer ? base.dtype() : base.dtype() == DType::Bool ? DType::I32 : compute_type(base.dtype());
    const NodeId values = updates.to(base.dtype()).to(dtype).expand(shape).id();
    return {base.graph(), base.graph().scatter(reducer, base.to(dtype).id(), values, indices, bounds, index)};
  }

  Shape shape;
  Coordinates at;
  std::vector<NodeId> indices;
  Shape bounds;
  Coordinates index;
};

/// `x`, read by way of an index that is out of range, and so stops the kernel, wherever `holds` does not.
inline Tensor asserted(const Tensor& x, const Tensor& holds) {
  Lookup lookup(x.shape());
  lookup.through((-(!holds).to(DType::I32)).expand(x.shape()), 1);
  lookup.index = lookup.at;
  return lookup.read(x);
}

/// The slabs of `x` along `axis` that `positions` name, whose axes take its place.
inline Lookup slab_lookup(const Tensor& x, int axis, const Tensor& positions) {
  Lookup lookup(joined({part(x.shape(), 0, axis), positions.shape(), part(x.shape(), axis + 1)}));
  if (is_empty(lookup.shape)) return lookup;
  const Index chosen = lookup.through(positions.along(lookup.shape, axis), x.size(axis));
  lookup.index = joined({part(lookup.at, 0, axis), {chosen}, part(lookup.at, axis + positions.rank())});
  return lookup;
}

}  // namespace warpsmith::aten
