#include "compiler/fuse/versions.h"

#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"

namespace warpsmith {
namespace {

/// Strategies find a store's place before they reduce, and once for each row.
bool knows_place_by_row(const Region& region, const Region::Store& store) {
  const std::vector<TermId> lookups = store.lookups();
  if (lookups.empty() || region.columns.empty()) return true;
  const std::vector<bool> varies = region.terms.varying(region.columns, region.columns);
  const auto is_late = [&](TermId id) { return varies[id] || region.terms[id].kind >= Term::Kind::Reduce; };
  return !ragged_span(region) && std::ranges::none_of(region.terms.needed_by(lookups), is_late);
}

}  // namespace

void Versions::add(int tensor, int previous, bool whole) {
  versions_[tensor] = {previous, place(previous), whole};
  next_[previous] = tensor;
}

int Versions::previous(int tensor) const { return has(tensor) ? versions_.at(tensor).previous : -1; }
int Versions::next(int tensor) const { return next_.contains(tensor) ? next_.at(tensor) : -1; }
int Versions::place(int tensor) const { return has(tensor) ? versions_.at(tensor).place : tensor; }

bool Versions::works_in_place(const Region& region) const {
  for (const Region::Store& store : region.stores) {
    if (!has(store.tensor)) continue;
    const Version& version = versions_.at(store.tensor);
    for (const TermId id : region.terms.needed_by(region.stored_terms())) {
      const Term& load = region.terms[id];
      if (load.tensor != version.previous) continue;
      if (store.reducer || load.guard != store.guard || !(version.whole || region.columns.empty()) ||
          !always_equal(load.index, store.offset, region.rows + region.columns))
        return false;
    }
  }
  return true;
}

std::string Versions::obstacle(const Region& earlier, const Region& later) const {
  for (const Region::Store& store : earlier.stores) {
    if (!has(store.tensor)) continue;
    const auto writes_too = [&](const Region::Store& other) { return place(other.tensor) == place(store.tensor); };
    if (std::ranges::any_of(later.stores, writes_too)) return "one update must end before the next starts";
    for (TermId id = 0; id < later.terms.size() && !versions_.at(store.tensor).whole; ++id) {
      if (later.terms[id].tensor == store.tensor) return "an update must end before its tensor is read";
    }
  }
  return {};
}

std::string Versions::obstacle(const Region& merged) const {
  if (!works_in_place(merged)) return "an update would overwrite what is still to be read";
  const auto is_placed = [&](const Region::Store& store) {
    return !has(store.tensor) || versions_.at(store.tensor).whole || knows_place_by_row(merged, store);
  };
  return std::ranges::all_of(merged.stores, is_placed) ? "" : "an update's index is not known at the start of a row";
}

}  // namespace warpsmith
