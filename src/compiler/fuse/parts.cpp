#include "compiler/fuse/parts.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"

namespace warpsmith {

Region renumbered(const Fusion::Part& part) {
  Region region{part.region.rows, part.region.columns};
  TermCopier copy(part.region.terms, region.terms, {}, [&](TermId, Term& term) {
    if (term.kind == Term::Kind::Load) term.tensor = part.tensors[term.tensor];
    return std::nullopt;
  });
  if (part.region.steps) region.steps = copy(*part.region.steps);
  for (const Region::Store& store : part.region.stores)
    region.stores.emplace_back(copy(store)).tensor = part.tensors[store.tensor];
  return region;
}

Fusion::Part part_of(const Region& region, const Fusion& fusion, const Fusion::Part& replaced) {
  Fusion::Part part;
  const Region digits = region.steps ? region : with_digit_axes(region);
  part.region = rebound(digits, digits.rows, digits.columns, {}, &part.tensors);
  for (const int tensor : part.tensors) part.region.tensors.push_back(fusion.tensors[tensor]);
  part.refusals = replaced.refusals;
  return part;
}

Fusion::Part with_stores_apart(Fusion::Part part) {
  std::set<int> seen;
  for (Region::Store& store : part.region.stores) {
    if (seen.insert(store.tensor).second) continue;
    part.tensors.push_back(part.tensors[store.tensor]);
    part.region.tensors.push_back(part.region.tensors[store.tensor]);
    store.tensor = static_cast<int>(part.tensors.size()) - 1;
  }
  return part;
}

bool touches(const Fusion::Part& part, int tensor) { return std::ranges::count(part.tensors, tensor) > 0; }

bool writes(const Fusion::Part& part, int tensor) {
  return std::ranges::any_of(part.region.stores,
                             [&](const Region::Store& store) { return part.tensors[store.tensor] == tensor; });
}

bool conflict(const Fusion::Part& a, const Fusion::Part& b) {
  return std::ranges::any_of(
      a.tensors, [&](int tensor) { return touches(b, tensor) && (writes(a, tensor) || writes(b, tensor)); });
}

std::vector<bool> after_reductions(const Terms& terms) {
  std::vector<bool> follows(terms.size());
  for (TermId id = 0; id < terms.size(); ++id) {
    follows[id] = terms[id].kind == Term::Kind::Reduce ||
                  std::ranges::any_of(terms.sources(id), [&](TermId source) { return follows[source]; });
  }
  return follows;
}

bool is_plain(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind > Term::Kind::Reduce || !region.terms[id].own.empty()) return false;
  }
  return !ragged_span(region) && region.overwrites.empty() &&
         std::ranges::none_of(region.stores, [](const Region::Store& store) { return store.reducer.has_value(); });
}

}  // namespace warpsmith
