#include "compiler/strategy/gemm/lookups_ahead.h"

#include <algorithm>

#include "ir/support/reversed.h"

namespace warpsmith::strategy {
namespace {

// More would not fit in a producer's registers.
constexpr size_t kLongestChain = 2;
constexpr int64_t kMostLines = 8;

}  // namespace

LookupsAhead::LookupsAhead(Builder& builder, const Region& region, const std::vector<TermId>& lookups,
                           const Axes& lines, const Axis& along, At at)
    : builder_(builder), at_(std::move(at)) {
  if (along.extent > kMostLines) return;
  const Terms& terms = region.terms;
  const std::vector<TermId> needed = terms.needed_by(lookups);
  std::map<TermId, size_t> leads;  // in tiles: the loads in the longest chain that starts at a term
  for (const TermId id : reversed(needed)) {
    const bool is_load = terms[id].kind == Term::Kind::Load;
    const size_t lead = leads[id] += is_load ? 1 : 0;
    const bool is_word = terms[id].dtype == DType::I32 || terms[id].dtype == DType::I64;
    if (terms[id].kind >= Term::Kind::Reduce || lead > kLongestChain || (is_load && !is_word)) return;
    for (const TermId source : terms.sources(id)) leads[source] = std::max(leads[source], lead);
  }
  std::vector<Emitter> first;
  for (const TermId id : needed) {
    if (terms[id].kind != Term::Kind::Load) continue;
    const bool per_line = along.extent > 1 && !axes_used(region, id, lines).empty();
    Carried& carried = carried_.emplace_back(Carried{id});
    for (size_t n = 0; n < leads[id]; ++n) {
      if (n == first.size()) first.push_back(at_(static_cast<int64_t>(n)));
      carried.states.push_back(builder.state("ahead", Reducer::Sum, terms[id].dtype,
                                             per_line ? schedule::Names{along.name} : schedule::Names()));
      builder.add(schedule::Assign{carried.states.back(), first[n](id)});
    }
  }
  longest_ = first.size();
}

void LookupsAhead::begin(const Index& tile, Emitter& now) {
  std::vector<Emitter> later;
  for (size_t n = 1; n <= longest_; ++n) later.push_back(at_(tile + static_cast<int64_t>(n)));
  for (Carried& carried : carried_) {
    for (size_t n = 0; n < carried.states.size(); ++n)
      carried.values.push_back((n == 0 ? now : later[n - 1]).known[carried.load] = builder_.read(carried.states[n]));
    carried.values.push_back(later[carried.states.size() - 1](carried.load));
  }
}

void LookupsAhead::end() {
  for (const Carried& carried : carried_) {
    for (size_t n = 0; n < carried.states.size(); ++n)
      builder_.add(schedule::Assign{carried.states[n], carried.values[n + 1]});
  }
}

}  // namespace warpsmith::strategy
