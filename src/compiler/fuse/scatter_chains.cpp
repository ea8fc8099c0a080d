#include "compiler/fuse/scatter_chains.h"

#include <algorithm>

namespace warpsmith {
namespace {

constexpr size_t kMostJoinedScatters = 8;

/// The fusion's tensor that a part reduces into, if it does nothing else.
std::optional<int> scatter_target(const Fusion::Part& part) {
  const Region& region = part.region;
  const int target = part.tensors[region.stores[0].tensor];
  const auto scatters = [&](const Region::Store& store) {
    return store.reducer && store.reducer == region.stores[0].reducer && part.tensors[store.tensor] == target;
  };
  const bool is_plain_scatter =
      region.columns.empty() && region.overwrites.empty() && std::ranges::all_of(region.stores, scatters);
  return is_plain_scatter ? std::optional(target) : std::nullopt;
}

/// The fusion's tensor that a part copies, as it lies, to the one that it writes.
std::optional<int> copied_tensor(const Fusion::Part& part) {
  const Region& region = part.region;
  if (region.stores.size() != 1 || !region.columns.empty()) return std::nullopt;
  const Region::Store& store = region.stores[0];
  const Term& load = region.terms[store.value];
  if (store.reducer || !store.guard.is(1) || load.kind != Term::Kind::Load || !load.guard.is(1) ||
      load.index != store.offset)
    return std::nullopt;
  const auto is_covered = [&](int tensor) { return region.tensors[tensor].span() == volume(region.rows); };
  return is_covered(load.tensor) && is_covered(store.tensor) ? std::optional(part.tensors[load.tensor]) : std::nullopt;
}

/// Whether the part `copy` only moved a scatter's result, which the parts before it now make in its new place.
bool take_place_of_copy(Fusion& fusion, size_t copy) {
  const std::optional<int> source = copied_tensor(fusion.parts[copy]);
  const int target = fusion.parts[copy].tensors[fusion.parts[copy].region.stores[0].tensor];
  if (!source || *source < fusion.inputs + fusion.outputs || target < fusion.inputs) return false;
  const std::span<Fusion::Part> before = std::span(fusion.parts).first(copy);
  if (fusion.tensors[target].alignment < fusion.tensors[*source].alignment ||
      std::ranges::none_of(before, [&](const Fusion::Part& part) { return scatter_target(part) == source; }) ||
      std::ranges::any_of(before, [&](const Fusion::Part& part) { return touches(part, target); }) ||
      std::ranges::any_of(std::span(fusion.parts).subspan(copy + 1),
                          [&](const Fusion::Part& part) { return touches(part, *source); }))
    return false;
  for (Fusion::Part& part : before) {
    for (size_t n = 0; n < part.tensors.size(); ++n) {
      if (part.tensors[n] != *source) continue;
      part.tensors[n] = target;
      part.region.tensors[n] = fusion.tensors[target];
    }
  }
  return true;
}

std::optional<Fusion::Part> joined_scatters(const Fusion& fusion, const Fusion::Part& first,
                                            const Fusion::Part& second) {
  const std::optional<int> target = scatter_target(first);
  if (!target || target != scatter_target(second) || volume(first.region.rows) != volume(second.region.rows) ||
      first.region.stores[0].reducer != second.region.stores[0].reducer ||
      first.region.stores.size() >= kMostJoinedScatters)
    return std::nullopt;
  Region both{{{"p", volume(first.region.rows)}}};
  for (const Fusion::Part* part : {&first, &second}) {
    const Region region = renumbered(*part);
    TermCopier copy(region.terms, both.terms, point_at(region.rows, position_in(both.rows)));
    for (const Region::Store& store : region.stores) both.stores.push_back(copy(store));
  }
  for (TermId id = 0; id < both.terms.size(); ++id) {
    if (both.terms[id].tensor == *target) return std::nullopt;  // the second reads what the first makes
  }
  return with_stores_apart(part_of(both, fusion, first));
}

}  // namespace

void join_scatter_chains(Fusion& fusion, const Estimator& estimate) {
  std::vector<Fusion::Part>& parts = fusion.parts;
  for (size_t n = 1; n + 1 < parts.size(); ++n) {
    if (!scatter_target(parts[n + 1]) || !take_place_of_copy(fusion, n)) continue;
    const auto place = parts.erase(parts.begin() + static_cast<int64_t>(n--));
    const std::optional<Fusion::Part> both = joined_scatters(fusion, place[-1], *place);
    if (!both || estimate(both->region) >= estimate(place[-1].region) + estimate(place->region)) continue;
    place[-1] = *both;
    parts.erase(place);
  }
}

}  // namespace warpsmith
