#include <cmath>

#include "frontend/table.h"

namespace warpsmith::aten {
namespace {

Rule filled_with(double value) {
  return [=](const Call& c) { return constant(c.graph(), c.dtype(), value); };
}

Rule filled_from(std::string_view name) {
  return [=](const Call& c) { return c.exactly(name, c.dtype()); };
}

std::optional<Index> whole_number(const Call& c, std::string_view name, double absent) {
  if (!c.is_fixed(name)) return c.common_type(name, name) == DType::I64 ? std::optional(c.index(name)) : std::nullopt;
  const double value = c.real_or(name, absent);
  if (value != std::trunc(value) || !(std::abs(value) < 0x1p53)) return std::nullopt;
  return static_cast<int64_t>(value);
}

Tensor arithmetic_sequence(const Call& c) {
  const Index at = coordinates(c.shape())[0];
  const std::optional<Index> start = whole_number(c, "start", 0);
  const std::optional<Index> step = whole_number(c, "step", 1);
  if (start && step) return iota(c.graph(), c.dtype(), c.shape(), at * *step + *start);
  const DType dtype = is_float(c.dtype()) ? compute_type(c.dtype()) : DType::I64;
  Tensor values = iota(c.graph(), dtype, c.shape(), at);
  if (c.has("step")) values = values * c.as("step", dtype);
  return c.has("start") ? values + c.as("start", dtype) : values;
}

/// Each half counts from its own end, so that both ends are exact.
Tensor evenly_spaced(const Call& c) {
  const DType dtype = is_float(c.dtype()) ? compute_type(c.dtype()) : DType::F64;
  const Tensor start = c.exactly("start", c.dtype()).to(dtype);
  const Tensor end = c.exactly("end", c.dtype()).to(dtype);
  const Index last = c.shape()[0] - 1;
  if (last.is(0)) return start;
  const Tensor step = (end - start) / iota(c.graph(), dtype, {}, last);
  const Index at = coordinates(c.shape())[0];
  const auto steps = [&](const Index& count) { return step * iota(c.graph(), dtype, c.shape(), count); };
  return (start + steps(at)).view(c.shape(), {at}, less(at, (last + 1) / 2), end - steps(last - at));
}

}  // namespace

void add_creation(Table& table) {
  // Zeros are as good a content as any for an empty tensor, which a traced program always overwrites.
  table.add("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided empty_permuted",
            filled_with(0));
  table.add("ones ones_like new_ones", filled_with(1));
  table.add("full full_like new_full", filled_from("fill_value"));
  table.add("fill", filled_from("value"));
  table.add("scalar_tensor", filled_from("s"));
  table.add("arange prims.iota", arithmetic_sequence);
  table.add("linspace", evenly_spaced);
  table.add("eye", [](const Call& c) {
    const Coordinates at = coordinates(c.shape());
    return iota(c.graph(), c.dtype(), c.shape(), equal(at[0], at[1]));
  });
}

}  // namespace warpsmith::aten
