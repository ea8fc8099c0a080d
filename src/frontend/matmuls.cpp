#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// [..., M, K] times [..., K, N] over the axes [..., M, N, K]. A vector has no M or no N.
Tensor matmul(const Tensor& a, const Tensor& b, bool tf32) {
  const Shape kept = joined({part(a.shape(), 0, a.rank() - 1), b.rank() > 1 ? Shape{b.shape().back()} : Shape{}});
  const Shape space = joined({kept, {a.shape().back()}});
  const Coordinates at = coordinates(space);
  const int k = static_cast<int>(kept.size());
  const Coordinates in_a = joined({part(at, 0, a.rank() - 1), {at[k]}});
  const Coordinates in_b = b.rank() > 1 ? joined({part(at, 0, b.rank() - 2), {at[k], at[k - 1]}}) : Coordinates{at[k]};
  return (a.view(space, in_a) * b.view(space, in_b)).sum({k}, tf32);
}

Tensor matmul(const Call& c, std::string_view left, std::string_view right) {
  return matmul(c.promoted(left), c.promoted(right), c.tf32().matmul);
}

/// One scale for the whole operand, or one for each row of the result (`axis` 0) or each column.
Tensor scale_along(const Call& c, std::string_view name, int axis) {
  const std::vector<std::optional<Tensor>> scales =
      c.is_tensor(name) ? std::vector{std::optional(c[name])} : c.tensors(name);
  const Tensor scale = scales.at(0).value();
  const Shape each = axis == 0 ? Shape{c.shape()[0], 1} : Shape{1, c.shape()[1]};
  if (scales.size() != 1 || scale.dtype() != DType::F32 ||
      (!element_count(scale.shape()).is(1) && scale.shape() != each))
    fail<Unsupported>("its scales are neither for whole tensors nor for rows and columns");
  return scale.shape() == each ? scale : scale.reshape({});
}

/// The library sums 8-bit products on the tensor cores whatever the TF32 switch says.
Tensor scaled_matmul(const Call& c) {
  if (c.has("scale_result") && is_fp8(c.dtype())) fail<Unsupported>("it scales an 8-bit result");
  if (!c.integers("contraction_dim").empty()) fail<Unsupported>("it names the axes to sum over");
  Tensor result =
      matmul(c["self"].wide(), c["mat2"].wide(), true) * scale_along(c, "scale_a", 0) * scale_along(c, "scale_b", 1);
  if (c.has("bias")) result = result + c["bias"].wide();
  return is_fp8(c.dtype()) ? Tensor(c.graph(), c.graph().convert(Op::RoundTo, result.id(), c.dtype()))
                           : result.to(c.dtype());
}

/// beta * self + alpha * product. A beta of 0 ignores self, even where it is NaN.
Tensor accumulate_onto_self(const Call& c, const Tensor& product) {
  const auto times = [&](const Tensor& x, std::string_view factor) {
    return c.is_fixed(factor) && c.real(factor) == 1 ? x : x * c.promoted(factor);
  };
  if (c.real("beta") == 0) return times(product, "alpha");
  return times(product, "alpha") + times(c.promoted("self"), "beta");
}

Rule matmul_of(std::string_view left, std::string_view right) {
  return [=](const Call& c) { return matmul(c, left, right); };
}

Rule self_plus_matmul_of(std::string_view left, std::string_view right) {
  return [=](const Call& c) { return accumulate_onto_self(c, matmul(c, left, right)); };
}

}  // namespace

void add_matmuls(Table& table) {
  table.add("mm bmm _int_mm", matmul_of("self", "mat2"));
  table.add("_scaled_mm _scaled_mm_v2", scaled_matmul);
  table.add("mv", matmul_of("self", "vec"));
  table.add("dot", matmul_of("self", "tensor"));
  table.add("vdot", matmul_of("self", "other"));
  table.add("addmm", self_plus_matmul_of("mat1", "mat2"));
  table.add("addmv", self_plus_matmul_of("mat", "vec"));
  table.add("baddbmm", self_plus_matmul_of("batch1", "batch2"));
  table.add("addbmm", [](const Call& c) {
    return accumulate_onto_self(c, matmul(c, "batch1", "batch2").wide().sum({0}).to(c.dtype()));
  });
}

}  // namespace warpsmith::aten
