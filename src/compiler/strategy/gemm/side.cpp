#include "compiler/strategy/gemm/side.h"

#include <cmath>

namespace warpsmith::strategy {
namespace {

/// Tries every way to share `size` among the axes up to `last`, and keeps the first that costs the least.
void try_boxes(Side& trial, size_t last, int64_t size, const std::function<double(const Side&)>& cost, Side& best) {
  if (last == 0) {
    trial.box[0] = size;
    if (best.box.empty() || cost(trial) < cost(best)) best = trial;
    return;
  }
  for (int64_t extent = size & -size; extent >= 1; extent /= 2) {
    trial.box[last] = extent;
    try_boxes(trial, last - 1, size / extent, cost, best);
  }
}

}  // namespace

Side Side::cover(Axes axes, int64_t size, Overheads overheads) {
  Side trial{std::move(axes)};
  trial.box.assign(trial.axes.size(), 1);
  Side best;
  const auto cost = [&](const Side& side) -> double {
    const int64_t run = side.box.back();
    if ((overheads.halo > 0 && !side.takes_halo()) || (overheads.longest_run > 0 && run > overheads.longest_run))
      return INFINITY;
    return static_cast<double>(usual(side.tiles()) * side.with_halo(overheads.halo).size()) *
           (1 + overheads.run / static_cast<double>(run));
  };
  try_boxes(trial, trial.axes.size() - 1, size, cost, best);
  return best;
}

Side Side::with_halo(int64_t halo) const {
  Side taller = *this;
  if (halo > 0) taller.box[box.size() - 2] += halo;
  return taller;
}

Index Side::tiles() const {
  Index count = 1;
  for (size_t d = 0; d < axes.size(); ++d) count = count * ceil_div(axes[d].length(), box[d]);
  return count;
}

Bindings Side::at(const Index& tile, const Index& element) const {
  Bindings values;
  Index tile_stride = 1;
  int64_t element_stride = 1;
  for (size_t d = axes.size(); d-- > 0;) {
    const Index count = ceil_div(axes[d].length(), box[d]);
    const Index number = d == 0 ? tile / tile_stride : tile / tile_stride % count;
    values[axes[d].name] = number * box[d] + element / element_stride % box[d];
    tile_stride = tile_stride * count;
    element_stride *= box[d];
  }
  return values;
}

void Side::place(Placement& placement, const Index& tile, const Index& element) const {
  const Bindings values = at(tile, element);
  for (const Axis& axis : axes) placement.place({axis}, values.at(axis.name));
}

Side Side::part(int64_t count) const {
  Side result = *this;
  for (size_t d = axes.size(); d-- > 0;) {
    result.box[d] = std::min(box[d], count);
    count /= result.box[d];
  }
  return result;
}

std::pair<int64_t, int64_t> Side::reach(const Index& coordinate) const {
  for (size_t d = 0; d < axes.size(); ++d) {
    if (coordinate.uses(axes[d].name) && box[d] > 1) return {box[d], coordinate.factor_of(axes[d].name)};
  }
  return {1, 1};
}

}  // namespace warpsmith::strategy
