#include "compiler/codegen/sizing.h"

#include "ir/bounds.h"
#include "ir/support/error.h"

namespace warpsmith {

Shape Sizing::Map::byte_strides() const {
  Shape bytes;
  for (size_t d = 1; d < strides.size(); ++d) bytes.push_back(strides[d] * element_bytes);
  return bytes;
}

void Sizing::apply(Executable& executable, const Bindings& values) const {
  for (const auto& [name, value] : values) {
    const Range range = sizes.contains(name) ? sizes.at(name).range() : Range{value.constant(), value.constant()};
    if (value.constant() < range.low || value.constant() > range.high)
      fail("{} is {}, outside its range [{}, {}]", name, value.constant(), range.low, range.high);
  }
  for (size_t n = 0; n < inputs.size(); ++n) executable.inputs[n] = inputs[n].at(values);
  for (size_t n = 0; n < outputs.size(); ++n) executable.outputs[n] = outputs[n].at(values);
  for (size_t n = 0; n < scratch.size(); ++n) executable.scratch[n].spec = scratch[n].at(values);
  for (size_t n = 0; n < launches.size(); ++n) {
    Executable::Launch& launch = executable.launches[n];
    launch.grid[0] = static_cast<uint32_t>(usual(launches[n].blocks, values));
    for (const auto& [place, number] : launches[n].numbers) launch.arguments[place] = usual(number, values);
    for (const auto& [place, map] : launches[n].maps) {
      auto& bound = std::get<Executable::TensorMap>(launch.arguments[place]);
      bound.sizes = usual(map.sizes, values);
      bound.strides = usual(map.strides, values);
    }
  }
  plan_workspace(executable);
}

void Sizing::reserve(Executable& executable) const {
  Bindings largest;
  for (const auto& [name, size] : sizes) largest[name] = size.range().high;
  for (size_t n = 0; n < scratch.size(); ++n) {
    // A length may fall as a size grows, or rise and fall with its remainder.
    const Index span = scratch[n].sized_span();
    const int64_t at_top = usual(span, largest);
    const int64_t most = never_negative(at_top - span) ? at_top : span.range().high;
    executable.scratch[n].spec = SizedTensor(scratch[n].name, scratch[n].dtype, most);
  }
  plan_workspace(executable);
}

Sizing::Place Sizing::place_of(const std::string& size) const {
  std::optional<Place> best;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Shape shape = inputs[input].sized_shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Place place{input, axis, shape[axis].factor_of(size), shape[axis].constant()};
      if (place.unit <= 0 || shape[axis].terms().size() != 1) continue;
      if (!best || std::pair(place.unit, std::abs(place.residue)) < std::pair(best->unit, std::abs(best->residue)))
        best = place;
    }
  }
  if (!best) fail("no input has a dimension that depends on {} alone", size);
  return *best;
}

Bindings Sizing::values_for(const std::vector<Extents>& shapes) const {
  Bindings values;
  for (const auto& [name, size] : sizes) {
    const Place place = place_of(name);
    if (place.input < shapes.size() && place.axis < shapes[place.input].size())
      values[name] = floor_div(shapes[place.input][place.axis] - place.residue, place.unit);
  }
  return values;
}

}  // namespace warpsmith
