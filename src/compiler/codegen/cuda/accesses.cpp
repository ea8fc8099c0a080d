// Loads, stores and atomics, through pointers.
#include "compiler/codegen/cuda/writer.h"

namespace warpsmith::codegen {

using namespace schedule;

std::string CudaWriter::element(const Element& place) const {
  const Array& array = *kernel.array(place.buffer);
  if (array.swizzle == 0) return fmt::format("{}[{}]", named(array.name), index(place.offset));
  // Whole repeats of the pattern stay outside it, so that a tile's elements share a few addresses.
  constexpr int kPatternRows = 8;
  Index repeats;
  for (const Index::Term& term : place.offset.terms()) {
    if (term.factor * size_of(array.dtype) % (kPatternRows * array.swizzle) == 0)
      repeats = repeats + Index::of(term.atom, term.factor);
  }
  const Index rest = place.offset - repeats;
  const bool splits = !repeats.is(0) && rest.range().low >= 0;
  return fmt::format("{}({}{}, {})", spelling.helper("swizzled", {std::to_string(array.swizzle)}), named(array.name),
                     splits ? " + (" + index(repeats) + ")" : "", index(splits ? rest : place.offset));
}

/// Where a load streams, or its offset may be negative, a tile's steps become part of its instruction only if they are
/// added to its address.
std::string CudaWriter::load_address(const Element& from) const {
  const Array& array = *kernel.array(from.buffer);
  const bool may_be_negative = array.space != Array::Space::Shared && from.offset.range().low < 0;
  if (!array.streamed && !may_be_negative) return address(from);
  Index steps;
  for (const Axis& axis : kernel.registers) steps = steps + axis.index() * from.offset.factor_of(axis.name);
  const std::string added = index(steps);
  return address({from.buffer, from.offset - steps}) + (added == "0" ? "" : " + (" + added + ")");
}

std::string CudaWriter::read(const Element& from, int width, const Index& guard) const {
  const Array& array = *kernel.array(from.buffer);
  const char* space = array.space == Array::Space::Shared ? "Shared" : array.streamed ? "Streamed" : "Global";
  if (width > 1 || array.streamed) {
    return fmt::format("ws::load<{}, ws::{}>({}{}){}", width, space, load_address(from), guard_argument(guard),
                       width > 1 ? "" : "[0]");
  }
  const std::string widened = fmt::format("ws::widen({})", element(from));
  return guard.is(1) ? widened : fmt::format("{} ? {} : 0", condition(guard), widened);
}

std::string CudaWriter::store_one(const Store& x) const {
  if (x.reducer) return fmt::format("ws::atomic_{}({}, {})", info(*x.reducer).name, address(x.to), value(x.value));
  return fmt::format("{} = ws::narrow<{}>({})", element(x.to), stored_type(x.value), value(x.value));
}

std::string CudaWriter::store_vector(const Store& x) const {
  return fmt::format("ws::store<{}{}>({}, ", x.vector.width,
                     kernel.array(x.to.buffer)->streamed ? ", ws::Streamed" : "", address(x.to));
}

}  // namespace warpsmith::codegen
