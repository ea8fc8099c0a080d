#include "frontend/call.h"

#include <algorithm>

#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

template <class Kind>
const Kind& expect(const Argument& argument, std::string_view name, std::string_view kind) {
  if (const auto* found = std::get_if<Kind>(&argument.value)) return *found;
  if (const auto* opaque = std::get_if<Argument::Opaque>(&argument.value)) {
    fail<Unsupported>("its argument '{}' is {}", name, opaque->description);
  }
  if (std::holds_alternative<std::monostate>(argument.value)) fail<Unsupported>("it is given no '{}'", name);
  fail<Unsupported>("its argument '{}' is not {}", name, kind);
}

Index index_of(const Argument& argument, std::string_view name) {
  if (const auto* index = std::get_if<Index>(&argument.value)) return *index;
  if (const auto* flag = std::get_if<bool>(&argument.value)) return *flag;
  return expect<int64_t>(argument, name, "an integer");
}

bool is_real(const Argument& argument) {
  return std::holds_alternative<double>(argument.value) || std::holds_alternative<Argument::Real>(argument.value);
}

int category_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype); }

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::U8 && b == DType::I8) return DType::I16;
  if (a == DType::F16 && b == DType::BF16) return DType::F32;
  return b;
}

}  // namespace

int wrap_axis(int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  if (axis < -count || axis >= count) fail<Unsupported>("a tensor with {} axes has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

const Argument& Call::find(std::string_view name) const {
  static const Argument none;
  for (const auto& [key, argument] : operation_.arguments) {
    if (key == name) return argument;
  }
  return none;
}

bool Call::has(std::string_view name) const { return !std::holds_alternative<std::monostate>(find(name).value); }

bool Call::is_tensor(std::string_view name) const { return std::holds_alternative<Argument::Value>(find(name).value); }

const Argument::Value& Call::layout(std::string_view name) const {
  return expect<Argument::Value>(find(name), name, "a tensor");
}

Tensor Call::operator[](std::string_view name) const { return {graph_, layout(name).node}; }

std::vector<std::optional<Tensor>> Call::tensors(std::string_view name) const {
  std::vector<std::optional<Tensor>> items;
  for (const Argument& item : expect<Argument::List>(find(name), name, "a list")) {
    items.emplace_back();
    if (std::holds_alternative<std::monostate>(item.value)) continue;
    items.back() = Tensor(graph_, expect<Argument::Value>(item, name, "a list of tensors").node);
  }
  return items;
}

Tensor Call::as(std::string_view name, DType dtype) const {
  if (is_tensor(name)) return (*this)[name].to(dtype);
  if (const auto* real = std::get_if<Argument::Real>(&find(name).value))
    return Tensor(graph_, real->node).to(compute_type(dtype)).to(dtype);
  if (const auto* index = std::get_if<Index>(&find(name).value))
    return iota(graph_, is_float(dtype) ? compute_type(dtype) : DType::I64, {}, *index).to(dtype);
  if (is_float(dtype) || std::holds_alternative<double>(find(name).value)) return constant(graph_, dtype, real(name));
  return {graph_, graph_.integer_constant(dtype, wrap_to(dtype, integer(name)))};
}

Tensor Call::exactly(std::string_view name, DType dtype) const {
  if (!is_narrow_float(dtype) || is_tensor(name)) return as(name, dtype);
  if (!is_fixed(name)) return as(name, DType::F32).convert(Op::RoundTo, dtype);
  return constant(graph_, dtype, round_to(dtype, real(name)));
}

Tensor Call::saturated(const Tensor& x, DType dtype) const {
  if (dtype != DType::E4M3 || x.dtype() == dtype || !operation_.release.e4m3_saturates) return x;
  const double largest = largest_finite(dtype);
  return minimum(maximum(x.to(is_float(x.dtype()) ? compute_type(x.dtype()) : DType::F32), -largest), largest);
}

DType Call::common_type(std::string_view a, std::string_view b) const {
  // Within a category, a tensor with axes outranks a 0-d tensor, which outranks a number.
  const auto describe = [&](std::string_view name) -> std::pair<int, DType> {
    if (is_tensor(name)) return {(*this)[name].rank() > 0 ? 2 : 1, (*this)[name].dtype()};
    if (is_real(find(name))) return {0, DType::F32};
    return {0, std::holds_alternative<bool>(find(name).value) ? DType::Bool : DType::I64};
  };
  auto weak = describe(a);
  auto strong = describe(b);
  if (weak.first > strong.first) std::swap(weak, strong);
  if (weak.first < strong.first && category_of(weak.second) <= category_of(strong.second)) return strong.second;
  return promote_types(weak.second, strong.second);
}

bool Call::is_fixed(std::string_view name) const {
  const auto& value = find(name).value;
  return !is_tensor(name) && !std::holds_alternative<Index>(value) && !std::holds_alternative<Argument::Real>(value);
}

Index Call::index(std::string_view name) const { return index_of(find(name), name); }

int64_t Call::integer(std::string_view name) const { return fixed(index(name)); }

double Call::real(std::string_view name) const {
  if (const auto* real = std::get_if<double>(&find(name).value)) return *real;
  return static_cast<double>(integer(name));
}

const std::string& Call::text(std::string_view name) const { return expect<std::string>(find(name), name, "a string"); }

Shape Call::indices(std::string_view name) const {
  if (!has(name)) return {};
  const auto* list = std::get_if<Argument::List>(&find(name).value);
  if (list == nullptr) return {index(name)};
  Shape items;
  for (const Argument& item : *list) items.push_back(index_of(item, name));
  return items;
}

Extents Call::integers(std::string_view name) const {
  Extents items;
  for (const Index& item : indices(name)) items.push_back(fixed(item));
  return items;
}

Extents Call::per_axis(std::string_view name, size_t count) const {
  Extents items = integers(name);
  if (items.size() == 1) items.resize(count, int64_t{items[0]});
  if (items.size() != count) fail<Unsupported>("its argument '{}' has {} items, not {}", name, items.size(), count);
  return items;
}

int Call::axis(std::string_view name, int rank) const { return wrap_axis(integer(name), rank); }

Axes Call::axes(std::string_view name, int rank) const {
  const Extents listed = integers(name);
  if (listed.empty() || rank == 0) return axis_range(0, rank);
  Axes axes;
  for (const int64_t axis : listed) axes.push_back(wrap_axis(axis, rank));
  std::ranges::sort(axes);
  return axes;
}

}  // namespace warpsmith::aten
