// Sizes that are known only when a kernel is launched. Such a size is an index variable whose range starts above 0,
// which tells it from an axis. Code is made for the whole range; choices are made for one usual value in it.
#pragma once

#include "ir/index.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith {

using Shape = std::vector<Index>;

inline bool is_size(const Atom& atom) { return atom.kind == Atom::Kind::Variable && atom.range.low > 0; }

/// `index` with each size at its usual value, which is a quarter of the way up its range, or a thousandth of one that
/// spans a factor of 2^20.
Index at_usual_sizes(const Index& index);
/// The value of an expression of sizes alone. Those that `values` leaves out have their usual value.
int64_t usual(const Index& length, const Bindings& values = {});
Extents usual(const Shape& shape, const Bindings& values = {});
Index element_count(const Shape& shape);
/// Whether a tensor has no elements at any sizes.
bool is_empty(const Shape& shape);

/// A tensor whose layout may depend on sizes. As a TensorSpec, it is what it is at their usual values.
struct SizedTensor : TensorSpec {
  SizedTensor(TensorSpec spec = {}) : TensorSpec(std::move(spec)) {}
  SizedTensor(TensorSpec spec, Shape shape, Shape strides);
  /// A flat array.
  SizedTensor(std::string name, DType dtype, const Index& elements)
      : SizedTensor({std::move(name), dtype}, {elements}, {1}) {}

  Shape sized_shape() const { return shape_.empty() ? Shape(shape.begin(), shape.end()) : shape_; }
  Shape sized_strides() const { return shape_.empty() ? Shape(strides.begin(), strides.end()) : strides_; }
  Index sized_span() const;
  TensorSpec at(const Bindings& values) const;

 private:
  Shape shape_;  // both are empty if the layout is fixed
  Shape strides_;
};

}  // namespace warpsmith
