#include <algorithm>
#include <map>

#include "compiler/fuse/fuse.h"

namespace warpsmith {
namespace {

constexpr int64_t kLongestSmallMap = 8192;
constexpr int kMostJoinedTerms = 320;
constexpr size_t kMostJoinedTensors = 96;

bool is_small_map(const Region& region) {
  const auto scatters = [](const Region::Store& store) { return store.reducer.has_value(); };
  return region.columns.empty() && region.rows.size() <= 1 && volume(region.rows) <= kLongestSmallMap &&
         !region.has(Term::Kind::Lookup) && std::ranges::none_of(region.stores, scatters);
}

void join_into(Fusion::Part& host, const Fusion::Part& guest) {
  // The host reads what both have, and neither writes it.
  const size_t known = host.tensors.size();
  std::vector<int> numbers;
  for (size_t n = 0; n < guest.tensors.size(); ++n) {
    const size_t place = std::ranges::find(host.tensors, guest.tensors[n]) - host.tensors.begin();
    numbers.push_back(static_cast<int>(place < known ? place : host.tensors.size()));
    if (place < known) continue;
    host.tensors.push_back(guest.tensors[n]);
    host.region.tensors.push_back(guest.region.tensors[n]);
  }
  for (const auto& [read, written] : guest.region.overwrites) host.region.overwrites[numbers[read]] = numbers[written];
  const auto renumber = [&](int& tensor) { tensor = numbers[tensor]; };
  TermCopier copy(guest.region.terms, host.region.terms, point_at(guest.region.rows, position_in(host.region.rows)),
                  [&](TermId, Term& term) {
                    if (term.kind == Term::Kind::Load) renumber(term.tensor);
                    return std::nullopt;
                  });
  for (const Region::Store& store : guest.region.stores) renumber(host.region.stores.emplace_back(copy(store)).tensor);
  host.refusals.insert(host.refusals.end(), guest.refusals.begin(), guest.refusals.end());
}

}  // namespace

void join_small_maps(Fusion& fusion) {
  std::vector<Fusion::Part> parts;
  std::vector<size_t> ready_at(fusion.tensors.size());  // the place after the last part that writes it
  std::vector<size_t> free_at(fusion.tensors.size());   // the same for the last that uses it
  std::map<std::string, size_t> latest;                 // small map of each length
  const auto can_take = [&](size_t place, const Fusion::Part& guest) {
    const Fusion::Part& host = parts[place];
    const auto is_free = [&](const Region::Store& store) { return free_at[guest.tensors[store.tensor]] <= place; };
    return std::ranges::all_of(guest.region.stores, is_free) &&
           host.region.terms.size() + guest.region.terms.size() <= kMostJoinedTerms &&
           host.tensors.size() + guest.tensors.size() <= kMostJoinedTensors &&
           std::ranges::all_of(guest.tensors, [&](int tensor) { return ready_at[tensor] <= place; });
  };
  for (const Fusion::Part& part : fusion.parts) {
    size_t place = parts.size();
    if (is_small_map(part.region)) {
      size_t& host = latest.try_emplace(length_of(part.region.rows).text(), place).first->second;
      if (host < place && can_take(host, part)) place = host;
      host = place;
    }
    place < parts.size() ? join_into(parts[place], part) : parts.push_back(part);
    for (const Region::Store& store : part.region.stores) ready_at[part.tensors[store.tensor]] = place + 1;
    for (const int tensor : part.tensors) free_at[tensor] = std::max(free_at[tensor], place + 1);
  }
  fusion.parts = std::move(parts);
}

}  // namespace warpsmith
