#include <algorithm>
#include <set>
#include <utility>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/recomputing.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

using Kind = Term::Kind;

constexpr int kMostTermsWithSums = 320;

/// Whether a region only sums its columns, once, and then works on the sums.
bool only_sums(const Region& region) {
  const std::vector<bool> varies = region.terms.varying(region.columns, region.columns);
  std::vector<bool> follows(region.terms.size());
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    follows[id] = std::ranges::any_of(region.terms.sources(id), [&](TermId source) { return follows[source]; });
    if (term.kind != Kind::Reduce) continue;
    if (follows[id] || term.reducer != Reducer::Sum || !is_float(term.dtype) || !term.guard.is(1)) return false;
    follows[id] = true;
  }
  return std::ranges::none_of(
      region.stores, [&](const Region::Store& store) { return region.per_column(store) || varies[store.value]; });
}

bool is_dense_reduction(const Region& region) {
  return !region.rows.empty() && region.has(Kind::Reduce) && !region.has(Kind::Lookup) && is_plain(region) &&
         !has_gemm(region);
}

/// The point of `guest` for each of `host`, if it walks a tensor of the host's with rows and columns swapped.
std::optional<Bindings> crosswise(const Region& host, const Region& guest) {
  if (volume(host.rows) != volume(guest.columns) || volume(host.columns) != volume(guest.rows)) return std::nullopt;
  std::vector<std::pair<int, Index>> walked;
  for (const Region::Store& store : host.stores) walked.emplace_back(store.tensor, store.offset);
  for (TermId id = 0; id < host.terms.size(); ++id) walked.emplace_back(host.terms[id].tensor, host.terms[id].index);
  const Axes axes = guest.rows + guest.columns;
  const Axes own = host.rows + host.columns;
  const auto is_whole = [&](const std::optional<Axes>& used) { return used && volume(*used) == volume(axes); };
  for (TermId id = 0; id < guest.terms.size(); ++id) {
    const Term& load = guest.terms[id];
    const std::optional<Axes> used = load.kind == Kind::Load ? distinct_along(load.index, axes) : std::nullopt;
    for (const auto& [tensor, offset] : walked) {
      if (tensor != load.tensor || !is_whole(used) || !is_whole(distinct_along(offset, own))) continue;
      const Bindings point = solve(load.index, *used, offset);
      const auto moves_with = [&](const Axes& some, const Axes& others) {
        return std::ranges::all_of(some, [&](const Axis& axis) {
          const Index place = axis.index().substitute(point);
          return !uses_any(place, others) && within(place, axis.length()).is(1);
        });
      };
      if (moves_with(guest.rows, host.rows) && moves_with(guest.columns, host.columns) &&
          always_equal(load.index.substitute(point), offset, own))
        return point;
    }
  }
  return std::nullopt;
}

/// The sum that a term is, but for casts that the store would make anyway.
std::optional<TermId> bare_sum(const Terms& terms, TermId id) {
  const auto keeps_value = [&](const Term& term) {
    return term.kind == Kind::Apply && term.op == Op::Cast &&
           compute_type(term.dtype) == compute_type(terms[term.operands[0]].dtype);
  };
  while (keeps_value(terms[id])) id = terms[id].operands[0];
  return terms[id].kind == Kind::Reduce ? std::optional(id) : std::nullopt;
}

class SumSharer {
 public:
  SumSharer(Fusion& fusion, const AcceptRecomputed& accept) : fusion_(fusion), accept_(accept) {}

  void run() {
    for (size_t guest = 0; guest < parts_.size(); ++guest) {
      if (!is_dense_reduction(parts_[guest].region) || !only_sums(parts_[guest].region)) continue;
      if (parts_[guest].region.sums_rows()) continue;
      for (size_t host = 0; host < parts_.size(); ++host) {
        if (host != guest && shares_tensor(host, guest) && move_sums(guest, host)) break;
      }
    }
    std::erase_if(parts_, [](const Fusion::Part& part) { return part.region.stores.empty(); });
  }

 private:
  bool shares_tensor(size_t a, size_t b) const {
    return std::ranges::find_first_of(parts_[a].tensors, parts_[b].tensors) != parts_[a].tensors.end();
  }

  /// The guest takes the host's place in the order.
  bool can_move(size_t guest, size_t host) const {
    for (size_t other = std::min(guest, host) + 1; other < std::max(guest, host); ++other) {
      if (conflict(parts_[guest], parts_[other])) return false;
    }
    return host < guest || !conflict(parts_[guest], parts_[host]);
  }

  bool move_sums(size_t number, size_t host) {
    if (!is_dense_reduction(parts_[host].region) || !can_move(number, host)) return false;
    const Region guest = renumbered(parts_[number]);
    Region both = renumbered(parts_[host]);
    const std::optional<Bindings> point = crosswise(both, guest);
    if (!point) return false;

    bool lined_up = true;
    const std::vector<Region::Store> results = both.stores;
    TermCopier copy(guest.terms, both.terms, *point, [&](TermId, Term& term) -> std::optional<TermId> {
      const auto store = std::ranges::find(results, term.tensor, &Region::Store::tensor);
      if (store == results.end()) return std::nullopt;
      lined_up = lined_up && !store->sums_rows && store->guard.is(1) && term.guard.is(1) &&
                 always_equal(term.index, store->offset, both.rows + both.columns);
      return both.terms.rounded(store->value);
    });
    const auto add_sum = [&](TermId sum, int tensor, const Index& offset) {
      both.stores.push_back({tensor, copy(offset), copy(guest.terms[sum].operands[0])});
      both.stores.back().sums_rows = true;
    };
    // Work on the sums stays behind, and reads them from memory.
    const size_t known_tensors = fusion_.tensors.size();
    Region rest{guest.rows};
    TermCopier to_rest(guest.terms, rest.terms, {});
    std::set<TermId> passed;
    for (const Region::Store& store : guest.stores) {
      lined_up = lined_up && !both.writes(store.tensor);
      const std::optional<TermId> bare = bare_sum(guest.terms, store.value);
      if (bare && store.guard.is(1)) {
        add_sum(*bare, store.tensor, store.offset);
        continue;
      }
      for (const TermId id : guest.terms.needed_by({store.value})) {
        if (guest.terms[id].kind != Kind::Reduce || !passed.insert(id).second) continue;
        const DType type = compute_type(guest.terms[id].dtype);
        const auto tensor = static_cast<int>(fusion_.tensors.size());
        fusion_.tensors.emplace_back(fmt::format("sums{}", tensor), type, length_of(guest.rows));
        add_sum(id, tensor, position_in(guest.rows));
        const TermId total = rest.terms.load(tensor, type, position_in(guest.rows));
        to_rest.assume(id, rest.terms.apply(Op::Cast, {total}, guest.terms[id].dtype));
      }
      rest.stores.push_back(to_rest(store));
    }
    Fusion::Part merged = part_of(both, fusion_, parts_[host]);
    if (!lined_up || both.terms.size() > kMostTermsWithSums ||
        !accept_(merged.region, parts_[host].region, parts_[number].region)) {
      fusion_.tensors.erase(fusion_.tensors.begin() + static_cast<int64_t>(known_tensors), fusion_.tensors.end());
      return false;
    }
    parts_[host] = std::move(merged);
    parts_[number] = part_of(rest, fusion_, parts_[number]);
    if (number < host && !rest.stores.empty()) {
      const Fusion::Part follower = std::exchange(parts_[number], {});
      parts_.insert(parts_.begin() + static_cast<int64_t>(host) + 1, follower);
    }
    return true;
  }

  Fusion& fusion_;
  std::vector<Fusion::Part>& parts_ = fusion_.parts;
  const AcceptRecomputed& accept_;
};

}  // namespace

void share_column_sums(Fusion& fusion, const AcceptRecomputed& accept) { SumSharer(fusion, accept).run(); }

}  // namespace warpsmith
