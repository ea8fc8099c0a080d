#include "frontend/table.h"
#include "ir/rewrite.h"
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

/// A scale, with the axes of its operand. `_scaled_mm_v2` has some the other way round.
Tensor scale_of(const Call& c, const std::string& side) {
  constexpr int64_t kLineRecipe = 4;   // ScalingType::BlockWise1x128
  constexpr int64_t kBlockRecipe = 5;  // ScalingType::BlockWise128x128
  const std::string name = "scale_" + side;
  const std::vector<std::optional<Tensor>> scales =
      c.is_tensor(name) ? std::vector{std::optional(c[name])} : c.tensors(name);
  const Tensor scale = scales.at(0).value();
  const bool is_one = element_count(scale.shape()).is(1);
  if (scales.size() != 1 || scale.dtype() != DType::F32 || (!is_one && scale.rank() != 2))
    fail<Unsupported>("its scales are not one float32 tensor of one element or two axes");
  if (is_one) return scale.reshape({1, 1});
  const bool transposed = c.integers("recipe_" + side) == Extents{side == "a" ? kBlockRecipe : kLineRecipe};
  return transposed ? scale.permute({1, 0}) : scale;
}

/// The scale of each element of `shape`. Along each axis there is one for all, for each element, or for each block.
Tensor spread_scale(const Tensor& scale, const Shape& shape) {
  constexpr int64_t kBlock = 128;
  constexpr int64_t kPadding = 4;  // `_scaled_mm_v2` wants a multiple of this many blocks
  Coordinates at = coordinates(shape);
  for (int d = 0; d < 2; ++d) {
    const Index count = scale.size(d);
    const Index blocks = ceil_div(shape[d], kBlock);
    if (count == shape[d]) continue;
    if (!count.is(1) && count != blocks && count != ceil_div(blocks, kPadding) * kPadding)
      fail<Unsupported>("it has {} scales for {} elements, which is not one for each or for each {}", count.text(),
                        shape[d].text(), kBlock);
    at[d] = count.is(1) ? 0 : at[d] / kBlock;
  }
  return scale.view(shape, at);
}

/// The library sums 8-bit products on the tensor cores whatever the TF32 switch says.
Tensor scaled_matmul(const Call& c) {
  if (c.has("scale_result") && is_fp8(c.dtype())) fail<Unsupported>("it scales an 8-bit result");
  if (!c.integers("contraction_dim").empty()) fail<Unsupported>("it names the axes to sum over");
  const Tensor a = c["self"].wide();
  const Tensor b = c["mat2"].wide();
  const Tensor of_a = scale_of(c, "a");
  const Tensor of_b = scale_of(c, "b");
  Tensor result = of_a.size(1).is(1) && of_b.size(0).is(1)
                      ? matmul(a, b, true) * spread_scale(of_a, c.shape()) * spread_scale(of_b, c.shape())
                      : matmul(a * spread_scale(of_a, a.shape()), b * spread_scale(of_b, b.shape()), true);
  if (c.has("bias")) result = result + c["bias"].wide();
  return is_fp8(c.dtype()) ? Tensor(c.graph(), c.graph().convert(Op::RoundTo, result.id(), c.dtype()))
                           : result.to(c.dtype());
}

Tensor starts_of(const Tensor& ends) {
  const Index group = coordinates(ends.shape())[0];
  return ends.view(ends.shape(), {group - 1}, less(0, group), ends.constant(0));
}

/// `ends`, by way of a lookup that stops the kernel at a group of fewer than 0 or more than `length` lines.
/// Those that the graph computes are left alone: judged a region at a time, their counts are drawn at random.
Tensor rising(const Tensor& ends, const Index& length) {
  if (ends.graph()[behind_views(ends.graph(), ends.id())].primitive != Primitive::Input) return ends;
  const Tensor starts = starts_of(ends);
  const Tensor counts = iota(ends.graph(), ends.dtype(), {length + 1}, coordinates({length + 1})[0]);
  const NodeId count =
      ends.graph().gather(counts.id(), {(ends - starts).id()}, {length + 1}, {looked_up(0, length + 1)});
  return starts + Tensor(ends.graph(), count);
}

/// For each of `length` lines, the number of groups that end at or before it.
Tensor groups_of(const Tensor& ends, const Index& length) {
  const Shape space = {length, ends.size(0)};
  const Tensor each = ends.along(space, 1);
  return (each <= each.number(coordinates(space)[0])).to(DType::I32).sum({1});
}

/// The groups of a grouped matmul's rows, or of its columns, which end at `offs`.
class Groups {
 public:
  Groups(const Tensor& ends, int axis, const Index& length)
      : axis_(axis), ends_(ends), groups_(groups_of(rising(ends, length), length)) {}

  /// The element of `stack` at each point of `shape`, where `index` is within the group's own part of it.
  Tensor own(const Tensor& stack, const Shape& shape, const Coordinates& index) const {
    const Tensor last = iota(stack.graph(), DType::I32, {}, ends_.size(0) - 1);
    const NodeId group = minimum(groups_, last).along(shape, axis_).id();
    return {stack.graph(),
            stack.graph().gather(stack.id(), {group}, {ends_.size(0)}, joined({{looked_up(0, ends_.size(0))}, index}))};
  }

  /// Past the last group, PyTorch leaves the result as it found the memory. It is 0 here.
  Tensor inside(const Tensor& result) const {
    const Tensor count = iota(result.graph(), DType::I32, {}, ends_.size(0));
    return where((groups_ < count).along(result.shape(), axis_), result, 0);
  }

 private:
  int axis_;
  Tensor ends_;
  Tensor groups_;
};

/// [K, M] and [K, N] to [groups, M, N], each group summed over its own span of the depth: the gradient of experts'
/// weights.
Tensor matmul_grouped_by_depth(const Tensor& a, const Tensor& b, const Tensor& ends, bool tf32) {
  const Shape shape = {ends.size(0), a.size(1), b.size(1)};
  if (a.empty() || is_empty(shape)) return a.constant(0).expand(shape);
  const Tensor checked = rising(ends, a.size(0)).to(DType::I32);
  const Tensor inside = minimum(maximum(checked, 0), checked.number(a.size(0)));
  const Shape one_more = {ends.size(0) + 1};
  const Index group = coordinates(one_more)[0];
  const Tensor offsets = inside.view(one_more, {group - 1}, less(0, group), inside.constant(0));
  const Shape space = {a.size(0), a.size(1), b.size(1)};
  const Coordinates at = coordinates(space);
  const Tensor products = a.view(space, {at[0], at[1]}) * b.view(space, {at[0], at[2]});
  return {a.graph(), a.graph().ragged(Reducer::Sum, products.id(), offsets.id(), 0, tf32)};
}

/// One operand is a stack of matrices, and the other's rows or columns are in groups. Each may have scales.
Tensor matmul_grouped_by_lines(const Call& c, const Tensor& a, const Tensor& b, bool tf32) {
  const Shape& shape = c.shape();
  const bool by_rows = a.rank() == 2;
  const int axis = by_rows ? 0 : 1;
  const Groups groups(c["offs"], axis, shape[axis]);
  const auto operand = [&](const Tensor& x, bool is_stack, const Shape& space, const Coordinates& index) {
    return is_stack ? groups.own(x, space, index) : x.view(space, index);
  };
  const Shape space = joined({shape, {a.shape().back()}});
  const Coordinates at = coordinates(space);
  const Tensor left = operand(a, !by_rows, space, {at[0], at[2]});
  Tensor result = (left * operand(b, by_rows, space, {at[2], at[1]})).sum({2}, tf32);
  if (c.has("scale_a")) {
    result = result * operand(c["scale_a"], !by_rows, shape, {at[0]});
    result = result * operand(c["scale_b"], by_rows, shape, {at[1]});
  }
  return groups.inside(result);
}

/// With scales, the operands are 8-bit floats, and each row and each column of the result has one.
Tensor grouped_matmul(const Call& c, std::string_view first, std::string_view second) {
  if (c.has("bias") || c.has("scale_result")) fail<Unsupported>("it has a bias or a scale for its result");
  const bool is_scaled = c.has("scale_a");
  const Tensor a = is_scaled ? c[first].wide() : c.promoted(first);
  const Tensor b = is_scaled ? c[second].wide() : c.promoted(second);
  const bool tf32 = is_scaled || c.tf32().matmul;
  if (is_scaled && c["scale_a"].dtype() != DType::F32) fail<Unsupported>("its scales are not float32");
  if (a.rank() != b.rank()) return matmul_grouped_by_lines(c, a, b, tf32);
  if (a.rank() == 2) {
    if (is_scaled) fail<Unsupported>("it has scales, and its groups lie along the depth");
    return matmul_grouped_by_depth(a.permute({1, 0}), b, c["offs"], tf32);
  }
  const Shape& shape = c.shape();
  const Tensor result = matmul(a, b, tf32);
  const Coordinates at = coordinates(shape);
  return is_scaled ? result * c["scale_a"].view(shape, {at[0], at[1]}) * c["scale_b"].view(shape, {at[0], at[2]})
                   : result;
}

Results grouped_matmul_gradients(const Call& c) {
  const Tensor gradient = c.promoted("grad_output");
  return {is_empty(c.shape())
              ? gradient.constant(0)
              : matmul_grouped_by_lines(c, gradient, c.promoted("weight").permute({0, 2, 1}), c.tf32().matmul),
          matmul_grouped_by_depth(c.promoted("input"), gradient, c["offs"], c.tf32().matmul)};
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
  table.add("_grouped_mm _scaled_grouped_mm", [](const Call& c) { return grouped_matmul(c, "self", "mat2"); });
  // Transformers' own, for the types in which PyTorch can't trace the first.
  table.add("transformers.grouped_mm_fallback", [](const Call& c) { return grouped_matmul(c, "input", "weight"); });
  table.add("transformers.grouped_mm_fallback_backward", grouped_matmul_gradients);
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
