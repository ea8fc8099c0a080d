#include "compiler/fuse/loops_in_kernels.h"

#include <algorithm>

#include "compiler/fuse/ragged.h"

namespace warpsmith {
namespace {

constexpr int64_t kMostColumnsInRegisters = 32;
constexpr int64_t kMostTermsInRegisters = 2048;

bool fits_in_a_thread(const Region& region) {
  const int64_t columns = volume(region.columns);
  return columns <= kMostColumnsInRegisters && columns * region.terms.size() <= kMostTermsInRegisters &&
         !has_gemm(region);
}

bool has_plain_work(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind > Term::Kind::Reduce || !region.terms[id].own.empty()) return false;
  }
  const auto is_plain = [](const Region::Store& store) {
    return !store.reducer && !store.total && store.lookups().empty();
  };
  return std::ranges::all_of(region.stores, is_plain) && !ragged_span(region) && !region.steps;
}

/// Each of its parts then takes all the steps by itself.
bool suits_registers(const Fusion& fusion, size_t loop) {
  const std::optional<std::vector<Region>> regions = plain_step(fusion, loop);
  return regions && std::ranges::all_of(*regions, [&](const Region& region) {
           const auto is_own = [&](const Region::Store& store) {
             return std::ranges::count_if(*regions, [&](const Region& each) { return touches(each, store.tensor); }) ==
                    1;
           };
           return fits_in_a_thread(region) && carried_elements(region, step_axis(fusion, loop)) &&
                  std::ranges::all_of(region.stores, is_own);
         });
}

}  // namespace

bool touches(const Region& region, int tensor) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Load && region.terms[id].tensor == tensor) return true;
  }
  return region.writes(tensor);
}

std::optional<std::vector<Region>> plain_step(const Fusion& fusion, size_t loop) {
  const Fusion::Loop& own = fusion.loops[loop];
  const auto is_inside = [&](const Fusion::Loop& other) { return own.has(other.first); };
  if (own.condition >= 0 || own.count < 2 || std::ranges::any_of(std::span(fusion.loops).subspan(loop + 1), is_inside))
    return {};
  std::vector<Region> regions;
  for (size_t part = own.first; part < own.end; ++part) {
    std::optional<Region> region =
        has_plain_work(fusion.parts[part].region) ? over_whole_tensors(fusion, part, loop) : std::nullopt;
    if (!region) return {};
    regions.push_back(std::move(*region));
  }
  return regions;
}

Axis step_axis(const Fusion& fusion, size_t loop) { return {fmt::format("(step{})", loop), fusion.loops[loop].count}; }

std::optional<Region> over_whole_tensors(const Fusion& fusion, size_t part, size_t first_loop) {
  const Fusion::Part& own = fusion.parts[part];
  bool moves_earlier = false;
  const auto move = [&](int& tensor, Index& offset) {
    tensor = own.tensors[tensor];
    if (!fusion.slices.contains(tensor)) return;
    const Fusion::Slice& slice = fusion.slices.at(tensor);
    tensor = slice.whole;
    offset = offset + slice.offset;
    for (size_t loop = 0, level = 0; level < slice.steps.size(); ++loop) {
      if (!fusion.loops[loop].has(part)) continue;
      moves_earlier = moves_earlier || (loop < first_loop && slice.steps[level] != 0);
      offset = offset + step_axis(fusion, loop).index() * slice.steps[level++];
    }
  };
  Region region{.rows = own.region.rows, .columns = own.region.columns, .tensors = fusion.tensors};
  TermCopier copy(own.region.terms, region.terms, {}, [&](TermId, Term& term) {
    if (term.kind == Term::Kind::Load) move(term.tensor, term.index);
    return std::nullopt;
  });
  for (const Region::Store& store : own.region.stores) {
    Region::Store& moved = region.stores.emplace_back(copy(store));
    move(moved.tensor, moved.offset);
  }
  for (const auto& overwritten : own.region.overwrites) {
    int tensor = overwritten.first;
    Index unused;
    move(tensor, unused);
    region.overwrites[tensor] = tensor;
  }
  return moves_earlier ? std::nullopt : std::optional(std::move(region));
}

std::optional<std::vector<CarriedElement>> carried_elements(const Region& region, const Axis& step) {
  std::vector<CarriedElement> carried;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& load = region.terms[id];
    if (load.kind != Term::Kind::Load || !region.writes(load.tensor)) continue;
    const auto store = std::ranges::find(region.stores, load.tensor, &Region::Store::tensor);
    if (std::ranges::count(region.stores, load.tensor, &Region::Store::tensor) > 1 || !load.guard.is(1) ||
        !store->guard.is(1) || load.index + load.index.factor_of(step.name) != store->offset)
      return {};
    carried.push_back({id, static_cast<size_t>(store - region.stores.begin())});
  }
  return carried;
}

void mark_loops_in_registers(Fusion& fusion) {
  for (size_t n = 0; n < fusion.loops.size(); ++n) {
    if (fusion.runs_of(fusion.loops[n].first) > 0 && suits_registers(fusion, n))
      fusion.loops[n].form = Fusion::Loop::Form::InRegisters;
  }
}

}  // namespace warpsmith
