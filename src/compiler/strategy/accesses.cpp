#include "compiler/strategy/accesses.h"

namespace warpsmith::strategy {

double Access::stride(const Axis& axis) const {
  if (axis.extent == 1 || !offset.uses(axis.name)) return 0;
  const Index plain = at_usual_sizes(offset);
  const auto at = [&](int64_t value) {
    return plain.evaluate([&](const std::string& name) { return name == axis.name ? value : 0; });
  };
  const int64_t first_step = std::abs(at(1) - at(0));
  const double average =
      static_cast<double>(std::abs(at(axis.extent - 1) - at(0))) / static_cast<double>(axis.extent - 1);
  return first_step != 0 ? static_cast<double>(first_step) : average;
}

std::optional<Axis> Access::densest(const Axes& axes) const {
  std::optional<Axis> best;
  for (const Axis& axis : axes) {
    if (stride(axis) > 0 && (!best || stride(axis) <= stride(*best))) best = axis;
  }
  return best;
}

std::vector<Access> accesses_of(const Region& region) {
  std::vector<Access> accesses;
  const auto add = [&](int tensor, const Index& offset, bool stores) {
    const TensorSpec& spec = region.tensors[tensor];
    double points = 1;
    const bool looks_up = !lookups_in(offset).empty();
    for (const Axis& axis : region.rows + region.columns) {
      const bool moves = offset.uses(axis.name) || (looks_up && find_axis(region.rows, axis.name) != nullptr);
      points *= moves ? static_cast<double>(axis.extent) : 1;
    }
    const int size = size_of(spec.dtype);
    accesses.push_back({tensor, offset, size, std::min(points, static_cast<double>(spec.span())) * size, stores});
  };
  for (const Region::Store& store : region.stores) add(store.tensor, store.offset, true);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Load) add(region.terms[id].tensor, region.terms[id].index, false);
  }
  std::ranges::stable_sort(accesses, std::greater{}, &Access::bytes);
  return accesses;
}

Axes by_stride(Axes axes, const std::vector<Access>& accesses) {
  // Each access, from the least to the most important, reorders the axes that it moves along among their places.
  for (size_t n = std::min<size_t>(accesses.size(), 8); n-- > 0;) {
    std::vector<std::pair<double, Axis>> moving;
    std::vector<size_t> places;
    for (size_t d = 0; d < axes.size(); ++d) {
      const double stride = accesses[n].stride(axes[d]);
      if (stride == 0) continue;
      moving.emplace_back(stride, axes[d]);
      places.push_back(d);
    }
    std::ranges::stable_sort(moving, std::greater{}, [](const auto& entry) { return entry.first; });
    for (size_t d = 0; d < places.size(); ++d) axes[places[d]] = moving[d].second;
  }
  return axes;
}

int64_t vector_length(const std::vector<Access>& accesses, const Target& target) {
  int smallest = 8;
  for (const Access& access : accesses) {
    if (access.bytes * 3 >= accesses[0].bytes) smallest = std::min(smallest, access.element_bytes);
  }
  return target.memories().vector_bytes / smallest;
}

std::optional<Shape> strides_of(const Index& offset, const Axes& axes) {
  Bindings origin;
  for (const Axis& axis : axes) origin[axis.name] = 0;
  const Index start = offset.substitute(origin);
  Shape strides;
  Index rebuilt = start;
  for (const Axis& axis : axes) {
    Bindings next = origin;
    next[axis.name] = 1;
    rebuilt = rebuilt + strides.emplace_back(offset.substitute(next) - start) * axis.index();
  }
  strides.push_back(start);
  return rebuilt == offset && std::ranges::all_of(strides, &Index::has_only_sizes) ? std::optional(strides)
                                                                                   : std::nullopt;
}

std::vector<int> reduction_levels(const Region& region) {
  std::vector<int> levels(region.terms.size());
  for (TermId id = 0; id < region.terms.size(); ++id) {
    for (const TermId source : region.terms.sources(id)) levels[id] = std::max(levels[id], levels[source]);
    if (region.terms[id].kind == Term::Kind::Reduce && region.terms[id].reduces_columns()) ++levels[id];
  }
  return levels;
}

std::vector<bool> column_stores(const Region& region) {
  const std::vector<bool> varies = region.terms.varying(region.columns, region.columns);
  std::vector<bool> result;
  for (const Region::Store& store : region.stores) result.push_back(region.per_column(store) || varies[store.value]);
  return result;
}

}  // namespace warpsmith::strategy
