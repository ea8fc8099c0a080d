#include "ir/support/tensor_spec.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {

int64_t product(const Extents& extents) {
  if (std::ranges::count(extents, 0) > 0) return 0;
  int64_t total = 1;
  for (const int64_t extent : extents) {
    if (__builtin_mul_overflow(total, extent, &total)) fail("a tensor of shape [{}] is too large", join(extents));
  }
  return total;
}

Extents contiguous_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = product({strides[d], std::max<int64_t>(shape[d], 1)});
  return strides;
}

TensorSpec TensorSpec::contiguous(std::string name, DType dtype, Extents shape) {
  Extents strides = contiguous_strides(shape);
  return {std::move(name), dtype, std::move(shape), std::move(strides)};
}

int64_t TensorSpec::span() const {
  if (numel() == 0) return 0;
  constexpr int64_t kLargest = int64_t{1} << 56;
  int64_t last = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    const int64_t reach = product({shape[d] - 1, strides[d]});
    if (reach > kLargest - last) fail("the tensor {} of type {} is too large", name, type_text());
    last += reach;
  }
  return last + 1;
}

std::string TensorSpec::type_text() const { return fmt::format("{}[{}]", name_of(dtype), join(shape)); }

}  // namespace warpsmith
