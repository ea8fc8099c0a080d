#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/support/dtype.h"

namespace warpsmith {

using Extents = std::vector<int64_t>;

int64_t product(const Extents& extents);
Extents contiguous_strides(const Extents& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// How a tensor lies in memory. Strides count elements and are never negative.
struct TensorSpec {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;
  Extents strides;
  int alignment = 16;  // bytes that the address of the first element is a multiple of, at most 16

  static TensorSpec contiguous(std::string name, DType dtype, Extents shape);

  int64_t numel() const { return product(shape); }
  /// Elements from the first to just past the last; 0 for an empty tensor.
  int64_t span() const;
  int64_t bytes() const { return span() * size_of(dtype); }
  /// Like "f32[4, 8]".
  std::string type_text() const;

  bool operator==(const TensorSpec&) const = default;
};

}  // namespace warpsmith
