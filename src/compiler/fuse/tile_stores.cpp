// Moves the work that only converts, scales or rearranges a tile loop's result into the loop.
#include <algorithm>
#include <utility>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/tile_loops.h"

namespace warpsmith {
namespace {

int memory_of(const Fusion& fusion, int tensor) {
  return fusion.slices.contains(tensor) ? fusion.slices.at(tensor).whole : tensor;
}

bool touches_memory(const Fusion& fusion, const Fusion::Part& part, int memory) {
  return std::ranges::any_of(part.tensors, [&](int tensor) { return memory_of(fusion, tensor) == memory; });
}

/// The terms that a store needs, other than constants and operators.
std::vector<TermId> leaves_of(const Region& map, const Region::Store& store) {
  std::vector<TermId> leaves = map.terms.needed_by(store.sources());
  std::erase_if(leaves, [&](TermId id) {
    return map.terms[id].kind == Term::Kind::Constant || map.terms[id].kind == Term::Kind::Apply;
  });
  return leaves;
}

void erase_part(Fusion& fusion, size_t part) {
  fusion.parts.erase(fusion.parts.begin() + static_cast<std::ptrdiff_t>(part));
  for (Fusion::Loop& loop : fusion.loops) {
    for (size_t* edge : {&loop.first, &loop.end}) *edge -= *edge > part ? 1 : 0;
  }
}

/// Adds to `loop` each store of the part `reader` that reads `stack`, and gives the map that is left. Nothing unless
/// each is a function of one element, and has them all.
std::optional<Region> without_uses(const Fusion& fusion, size_t reader, const Region::Store& stack, Region& loop) {
  const Region& given = fusion.parts[reader].region;
  const auto repeats = [&](const Fusion::Loop& each) { return each.has(reader); };
  if (!given.columns.empty() || !is_plain(given) || std::ranges::any_of(fusion.loops, repeats)) return {};
  Region map = renumbered(fusion.parts[reader]);
  for (const Region::Store& store : std::exchange(map.stores, {})) {
    const std::vector<TermId> leaves = leaves_of(map, store);
    if (std::ranges::none_of(leaves, [&](TermId id) { return map.terms[id].tensor == stack.tensor; })) {
      map.stores.push_back(store);
      continue;
    }
    const Term& load = map.terms[leaves[0]];
    const std::optional<Axes> axes = distinct_along(load.index, map.rows);
    const int memory = memory_of(fusion, store.tensor);
    const auto meets = [&](const Fusion::Part& each) { return touches_memory(fusion, each, memory); };
    if (leaves.size() > 1 || !load.guard.is(1) || !store.guard.is(1) || !axes || volume(*axes) != volume(map.rows) ||
        volume(map.rows) != fusion.tensors[stack.tensor].numel() || memory < fusion.inputs ||
        std::ranges::any_of(std::span(fusion.parts).first(reader), meets))
      return {};
    TermCopier copy(map.terms, loop.terms, solve(load.index, *axes, stack.offset));
    copy.assume(leaves[0], stack.value);
    loop.stores.push_back(copy(store));
  }
  return map;
}

/// False, with nothing changed, unless the loop can take the work of all that read one of its results.
bool take_maps(Fusion& fusion, size_t host, size_t place) {
  Region loop = renumbered(fusion.parts[host]);
  const Region::Store stack = loop.stores[place];
  if (memory_of(fusion, stack.tensor) < fusion.inputs + fusion.outputs || fusion.slices.contains(stack.tensor))
    return false;
  loop.stores.erase(loop.stores.begin() + static_cast<std::ptrdiff_t>(place));
  std::map<size_t, Region, std::greater<>> maps;
  for (size_t n = host + 1; n < fusion.parts.size(); ++n) {
    if (!touches_memory(fusion, fusion.parts[n], stack.tensor)) continue;
    std::optional<Region> left = without_uses(fusion, n, stack, loop);
    if (!left || left->stores.size() == fusion.parts[n].region.stores.size()) return false;
    maps[n] = std::move(*left);
  }
  if (maps.empty()) return false;
  fusion.parts[host] = part_of(loop, fusion, fusion.parts[host]);
  for (const auto& [part, map] : maps) {
    if (map.stores.empty()) {
      erase_part(fusion, part);
    } else {
      fusion.parts[part] = part_of(map, fusion, fusion.parts[part]);
    }
  }
  return true;
}

}  // namespace

void store_maps_from_tile_loops(Fusion& fusion) {
  for (size_t part = 0; part < fusion.parts.size(); ++part) {
    if (std::ranges::any_of(fusion.loops, [&](const Fusion::Loop& each) { return each.has(part); })) continue;
    for (size_t n = 0; fusion.parts[part].region.steps && n < fusion.parts[part].region.stores.size();)
      n += take_maps(fusion, part, n) ? 0 : 1;
  }
}

}  // namespace warpsmith
