#include "compiler/fuse/halves.h"

#include <algorithm>

#include "compiler/fuse/merge.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/unrolling.h"

namespace warpsmith {
namespace {

/// On the axes that `merge` takes.
Region flattened(const Region& region) {
  const Axes rows = {Axis::of("p", length_of(region.rows))};
  const Axes columns = region.columns.empty() ? Axes() : Axes{Axis::of("q", length_of(region.columns))};
  Bindings values = point_at(region.rows, position_in(rows));
  values.merge(point_at(region.columns, position_in(columns)));
  return rebound(region, rows, columns, values);
}

/// The last part before the map's that writes what it reads, or that has any use for the memory that it writes.
std::optional<size_t> last_needed(const Fusion& fusion, size_t map) {
  const Fusion::Part& own = fusion.parts[map];
  for (size_t number = map; number-- > 0;) {
    const Fusion::Part& part = fusion.parts[number];
    if (touches(part, own.tensors[own.region.stores[0].tensor])) return std::nullopt;
    const auto is_read = [&](const Region::Store& store) { return touches(own, part.tensors[store.tensor]); };
    if (std::ranges::any_of(part.region.stores, is_read)) return number;
  }
  return std::nullopt;
}

/// The axis along which the guards of a map's loads choose between its first half and its second.
std::optional<size_t> halved_axis(const Region& map) {
  for (size_t axis = 0; axis < map.rows.size(); ++axis) {
    const Index is_first = less(map.rows[axis].index(), map.rows[axis].extent / 2);
    for (TermId id = 0; id < map.terms.size() && map.rows[axis].extent % 2 == 0; ++id) {
      if (map.terms[id].kind == Term::Kind::Load && map.terms[id].guard == is_first) return axis;
    }
  }
  return std::nullopt;
}

bool joins_its_producer(Fusion& fusion, size_t map) {
  const Region& own = fusion.parts[map].region;
  if (!own.columns.empty() || own.stores.size() != 1 || !own.stores[0].guard.is(1) || !is_plain(own)) return false;
  const std::optional<size_t> axis = halved_axis(own);
  const std::optional<size_t> producer = axis ? last_needed(fusion, map) : std::nullopt;
  if (!axis || !producer) return false;
  const Region host = renumbered(fusion.parts[*producer]);
  const auto is_whole_row = [&](const Region::Store& store) {
    return !host.per_column(store) && store.guard.is(1) &&
           std::ranges::count(host.stores, store.tensor, &Region::Store::tensor) == 1;
  };
  if (host.columns.empty() || !is_plain(fusion.parts[*producer].region) || volume(own.rows) != 2 * volume(host.rows) ||
      !std::ranges::all_of(host.stores, is_whole_row))
    return false;
  const Region paired = in_pairs(renumbered(fusion.parts[map]), *axis, own.rows[*axis].extent / 2);
  auto merged = merge(flattened(host), flattened(paired));
  Region* region = std::get_if<Region>(&merged);
  if (region == nullptr) return false;

  std::erase_if(region->stores, [&](const Region::Store& store) {
    const auto has_it = [&](const Fusion::Part& part) { return touches(part, store.tensor); };
    return host.writes(store.tensor) && store.tensor >= fusion.inputs + fusion.outputs && has_it(fusion.parts[map]) &&
           std::ranges::count_if(fusion.parts, has_it) == 2;
  });
  Fusion::Part part = part_of(*region, fusion, fusion.parts[*producer]);
  // As with an output's pieces, each half is a tensor of its own to the region.
  int& second = part.region.stores.back().tensor;
  const int whole = part.tensors[second];
  second = static_cast<int>(part.tensors.size());
  part.tensors.push_back(whole);
  part.region.tensors.push_back(fusion.tensors[whole]);
  fusion.parts[*producer] = std::move(part);
  return true;
}

}  // namespace

void store_halves_in_epilogues(Fusion& fusion) {
  for (size_t part = fusion.parts.size(); part-- > 0;) {
    if (joins_its_producer(fusion, part)) fusion.parts.erase(fusion.parts.begin() + static_cast<int64_t>(part));
  }
}

}  // namespace warpsmith
