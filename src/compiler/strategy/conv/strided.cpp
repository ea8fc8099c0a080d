#include <algorithm>
#include <numeric>

#include "compiler/strategy/conv/convolutions.h"

namespace warpsmith::strategy {
namespace {

/// Some axes' part of an offset, in units of `stride`.
struct Run {
  Axes axes;
  int64_t stride = 0;

  Index coordinate(const Index& offset) const {
    Index sum;
    for (const Axis& axis : axes) sum = sum + axis.index() * (offset.factor_of(axis.name) / stride);
    return sum;
  }
};

/// Axes share a dimension if one condition bounds them together, or their steps interleave.
std::vector<Run> runs_of(const Term& load, Axes axes, const Axes& batch, const std::vector<Index>& bounds,
                         int alignment) {
  const auto step = [&](const Axis& axis) { return std::abs(load.index.factor_of(axis.name)); };
  const auto is_bounded = [&](const Axes& some, const Axes& with) {
    return std::ranges::any_of(bounds,
                               [&](const Index& bound) { return uses_any(bound, some) && uses_any(bound, with); });
  };
  std::erase_if(axes, [&](const Axis& axis) { return step(axis) == 0; });
  std::ranges::stable_sort(axes, {}, step);
  std::vector<Run> runs = {{{}, 1}};
  int64_t span = 1;
  for (const Axis& axis : axes) {
    const Axes& last = runs.back().axes;
    const bool is_free = !is_bounded(last, last) && !is_bounded({axis}, {axis});
    const bool is_batch = runs.size() > 1 && find_axis(batch, axis.name) != nullptr;
    const bool joins = last.empty() || step(axis) * size_of(load.dtype) % alignment != 0 || is_bounded(last, {axis}) ||
                       (is_free && (step(axis) < span || (is_batch && step(axis) % runs.back().stride == 0)));
    if (!joins) runs.emplace_back(), span = 1;
    runs.back().axes.push_back(axis);
    runs.back().stride = std::gcd(runs.back().stride, step(axis));
    span += step(axis) * (axis.extent - 1);
  }
  return runs;
}

/// The values of a coordinate that count: not those of a subpixel's missing taps, or of a last row that is never
/// stored.
Range needed_range(const Region& region, const Run& run, const Index& coordinate, const Subpixels& subpixels) {
  Range needed{coordinate.range().high, coordinate.range().low};
  for (int64_t subpixel = 0; subpixel < volume(subpixels.axes); ++subpixel) {
    Bindings ranges;
    for (const Axis& axis : run.axes) {
      Bindings last = point_at(subpixels.axes, subpixel);
      last[axis.name] = axis.extent - 1;
      const auto skips = [&](const Region::Store& store) { return store.guard.substitute(last).is(0); };
      const Range own{0, axis.extent - (std::ranges::all_of(region.stores, skips) ? 2 : 1)};
      ranges[axis.name] =
          Index::variable(axis.name, subpixels.taps.contains(axis.name) ? subpixels.taps.at(axis.name)[subpixel] : own);
    }
    const Range reach = coordinate.substitute(ranges).range();
    needed = {std::min(needed.low, reach.low), std::max(needed.high, reach.high)};
  }
  return needed;
}

/// Narrows `range` to where `bound` holds; false if that is no bound of the coordinate.
bool narrow_to(const Index& bound, const Index& coordinate, Range& range) {
  const Atom* atom = bound.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Negative) return false;
  const int64_t shift = atom->operands[0].constant();
  const Index part = atom->operands[0] - shift;
  if (part.is_constant()) return false;
  const std::string& axis = part.terms()[0].atom->name;
  const int64_t scale = axis.empty() ? 0 : coordinate.factor_of(axis) / part.factor_of(axis);
  // The coordinate may have a finer digit, such as a few channels, that the bound ignores.
  const Range finer = (coordinate - part * scale).range();
  if (finer.low < 0 || finer.high >= std::abs(scale)) return false;
  if (scale > 0) range.high = std::min(range.high, -(shift + 1) * scale + finer.high);
  if (scale < 0) range.low = std::max(range.low, -(shift + 1) * scale);
  return true;
}

}  // namespace

std::optional<TmaOperand> as_strided(const Region& region, const Term& load, const Axes& axes, const Axes& batch,
                                     const Subpixels& subpixels, const TensorUnits::Tma& tma) {
  const TensorSpec& spec = region.tensors[load.tensor];
  if (!load.index.is_linear() || spec.alignment < tma.global_alignment) return std::nullopt;
  // That an offset lies in the tensor needs no bound of its own, since the whole operand must.
  std::vector<Index> bounds = conjuncts(load.guard);
  for (const Index& inside : conjuncts(within(load.index, spec.span()))) std::erase(bounds, inside);

  TmaOperand operand{load.tensor, load.dtype, load.index.constant()};
  Index rebuilt = load.index.constant();
  int64_t reach = 0;
  for (const Run& run : runs_of(load, axes, batch, bounds, tma.global_alignment)) {
    const Index coordinate = run.coordinate(load.index);
    Range range = needed_range(region, run, coordinate, subpixels);
    std::erase_if(bounds, [&](const Index& bound) { return narrow_to(bound, coordinate, range); });
    operand.dimensions.push_back({coordinate - range.low, range.high - range.low + 1, run.stride});
    operand.offset += range.low * run.stride;
    rebuilt = rebuilt + coordinate * run.stride;
    reach += (range.high - range.low) * run.stride;
  }
  const bool is_inside = operand.offset >= 0 && operand.offset + reach < spec.span();
  return bounds.empty() && rebuilt == load.index && is_inside && operand.arrange(tma) ? std::optional(operand)
                                                                                      : std::nullopt;
}

}  // namespace warpsmith::strategy
