#include "compiler/fuse/totals.h"

#include <algorithm>
#include <map>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

using Kind = Term::Kind;

constexpr int kMostTermsWithTotals = 320;

Axes used_by(const Index& index, Axes axes) {
  std::erase_if(axes, [&](const Axis& axis) { return !index.uses(axis.name); });
  return axes;
}

bool is_dense(const Region& region) {
  return !region.rows.empty() && region.has(Kind::Reduce) && !region.has(Kind::Lookup);
}

/// The reductions of a region that walks its columns once for them, in any order.
std::vector<TermId> movable_reductions(Region region) {
  region.overwrites.clear();
  if (!is_dense(region) || !is_plain(region) || has_gemm(region) || region.has_totals()) return {};
  const std::vector<bool> follows = after_reductions(region.terms);
  std::vector<TermId> reductions;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.kind != Kind::Reduce) continue;
    const TermId element = term.operands[0];
    if (follows[element] || finds_index(term.reducer) || !is_float(term.dtype) || !term.guard.is(1)) return {};
    reductions.push_back(id);
  }
  return reductions;
}

/// A GEMM's epilogue may approximate costly functions, which the reduction would not have done.
bool has_cheap_elements(const Region& region, const std::vector<TermId>& reductions) {
  return std::ranges::none_of(region.terms.needed_by(reductions), [&](TermId id) {
    return region.terms[id].kind == Kind::Apply && info(region.terms[id].op).cost > 1;
  });
}

/// The point of `guest` for each of `host`'s elements, if it walks one of the host's tensors, and reduces over rows of
/// the host: all of them, unless it is a GEMM.
std::optional<Bindings> crosswise(const Region& host, const Region& guest) {
  const bool is_gemm = has_gemm(host);
  const Axes own = is_gemm ? host.rows : host.rows + host.columns;
  const Axes axes = guest.rows + guest.columns;
  if (volume(own) != volume(axes)) return std::nullopt;
  std::vector<std::pair<int, Index>> walked;
  for (const Region::Store& store : host.stores) walked.emplace_back(store.tensor, store.offset);
  for (TermId id = 0; id < host.terms.size() && !is_gemm; ++id)
    walked.emplace_back(host.terms[id].tensor, host.terms[id].index);
  const auto is_whole = [&](const std::optional<Axes>& used) { return used && volume(*used) == volume(axes); };
  for (TermId id = 0; id < guest.terms.size(); ++id) {
    const Term& load = guest.terms[id];
    const std::optional<Axes> used = load.kind == Kind::Load ? distinct_along(load.index, axes) : std::nullopt;
    for (const auto& [tensor, offset] : walked) {
      if (tensor != load.tensor || !is_whole(used) || !is_whole(distinct_along(offset, own))) continue;
      const Bindings point = solve(load.index, *used, offset);
      const Axes kept = used_by(position_in(guest.rows).substitute(point), own);
      const auto moves_with = [&](const Axes& some, const Axes& others) {
        return std::ranges::all_of(some, [&](const Axis& axis) {
          const Index place = axis.index().substitute(point);
          return !uses_any(place, others) && within(place, axis.length()).is(1);
        });
      };
      if (volume(kept) == volume(guest.rows) && (is_gemm || kept == used_by(position_in(host.columns), own)) &&
          (!host.has_totals() || kept == total_axes(host)) && moves_with(guest.rows, {}) &&
          moves_with(guest.columns, kept) && always_equal(load.index.substitute(point), offset, own))
        return point;
    }
  }
  return std::nullopt;
}

/// The reduction that a term is, but for casts that the store would make anyway.
std::optional<TermId> bare_reduction(const Terms& terms, TermId id) {
  const auto keeps_value = [&](const Term& term) {
    return term.kind == Kind::Apply && term.op == Op::Cast &&
           compute_type(term.dtype) == compute_type(terms[term.operands[0]].dtype);
  };
  while (keeps_value(terms[id])) id = terms[id].operands[0];
  return terms[id].kind == Kind::Reduce ? std::optional(id) : std::nullopt;
}

/// Moves one region's reductions into another. What is left of it is a map of its rows, and one of its elements.
class Move {
 public:
  /// `is_free` says whether the host may write one of the fusion's tensors.
  Move(Fusion& fusion, const Fusion::Part& host, const Fusion::Part& guest, std::function<bool(int)> is_free)
      : fusion_(fusion), host_(host), guest_(guest), is_free_(std::move(is_free)), own_(guest.region) {}

  /// The host's new part, and then what is left. Nothing if they don't line up.
  std::vector<Fusion::Part> parts() {
    both_ = renumbered(host_);
    const std::optional<Bindings> point = crosswise(both_, renumbered(guest_));
    if (!point) return {};
    const std::vector<Region::Store> results = both_.stores;
    to_host_.emplace(own_.terms, both_.terms, *point, [&](TermId, Term& term) { return read_in_host(results, term); });
    for (const Region::Store& store : own_.stores)
      is_per_column(store) ? add_element_store(store) : add_row_store(store);

    std::vector<Fusion::Part> parts = {part_of(both_, fusion_, host_)};
    for (const Region* rest : {&of_rows_, &of_elements_}) {
      if (!rest->stores.empty()) parts.push_back(left_of_guest(*rest));
    }
    return is_legal_ && both_.terms.size() <= kMostTermsWithTotals ? parts : std::vector<Fusion::Part>();
  }

 private:
  bool is_per_column(const Region::Store& store) const { return own_.per_column(store) || varies_[store.value]; }

  std::optional<TermId> read_in_host(const std::vector<Region::Store>& results, Term& term) {
    if (term.kind != Kind::Load) return std::nullopt;
    term.tensor = guest_.tensors[term.tensor];
    const auto store = std::ranges::find(results, term.tensor, &Region::Store::tensor);
    if (store == results.end()) return std::nullopt;
    is_legal_ = is_legal_ && !store->total && store->guard.is(1) && term.guard.is(1) &&
                always_equal(term.index, store->offset, both_.rows + both_.columns);
    return both_.terms.rounded(store->value);
  }

  void add_total(TermId id, int tensor, const Index& offset) {
    const Term& reduction = own_.terms[id];
    both_.stores.push_back({.tensor = tensor,
                            .offset = (*to_host_)(offset),
                            .value = (*to_host_)(reduction.operands[0]),
                            .total = {{reduction.reducer, reduction.field}}});
  }

  /// The number in the guest of a new tensor, which holds a term for each row.
  int add_tensor(std::string_view name, TermId id) {
    guest_.tensors.push_back(static_cast<int>(fusion_.tensors.size()));
    fusion_.tensors.emplace_back(fmt::format("{}{}", name, guest_.tensors.back()), compute_type(own_.terms[id].dtype),
                                 length_of(own_.rows));
    return static_cast<int>(guest_.tensors.size()) - 1;
  }

  /// Has `region` read a term that follows from the reductions, which is stored first if it is not yet.
  void pass(TermId id, Region& region, TermCopier& copy) {
    const Index row = position_in(own_.rows);
    const DType type = compute_type(own_.terms[id].dtype);
    if (!homes_.contains(id) && own_.terms[id].kind == Kind::Reduce) {
      homes_[id] = add_tensor("totals", id);
      add_total(id, guest_.tensors[homes_[id]], row);
    } else if (!homes_.contains(id)) {
      pass_reductions(id);
      homes_[id] = add_tensor("statistic", id);
      of_rows_.stores.push_back({homes_[id], row, of_rows_.terms.apply(Op::Cast, {to_rows_(id)}, type)});
    }
    copy.assume(id, region.terms.apply(Op::Cast, {region.terms.load(homes_[id], type, row)}, own_.terms[id].dtype));
  }

  void pass_reductions(TermId root) {
    for (const TermId id : own_.terms.needed_by({root})) {
      if (own_.terms[id].kind == Kind::Reduce) pass(id, of_rows_, to_rows_);
    }
  }

  void add_row_store(const Region::Store& store) {
    const int tensor = guest_.tensors[store.tensor];
    const std::optional<TermId> bare = bare_reduction(own_.terms, store.value);
    const bool is_update = std::ranges::count(guest_.tensors, tensor) > 1;
    if (bare && store.guard.is(1) && !is_update && is_free_(tensor) && !touches(host_, tensor))
      return add_total(*bare, tensor, store.offset);
    pass_reductions(store.value);
    of_rows_.stores.push_back(to_rows_(store));
  }

  void add_element_store(const Region::Store& store) {
    const auto is_statistic = [&](TermId id) { return follows_[id] && !varies_[id]; };
    for (const TermId id : own_.terms.needed_by({store.value}, is_statistic)) {
      if (is_statistic(id)) pass(id, of_elements_, to_elements_);
      // The map of the rows runs first.
      else if (own_.terms[id].kind == Kind::Load && own_.is_overwritten(own_.terms[id].tensor))
        is_legal_ = false;
    }
    is_legal_ = is_legal_ && std::ranges::count(guest_.tensors, guest_.tensors[store.tensor]) == 1;
    of_elements_.stores.push_back(to_elements_(store));
  }

  Fusion::Part left_of_guest(const Region& region) const {
    Fusion::Part part{.refusals = guest_.refusals};
    std::vector<int> kept;
    const Region digits = with_digit_axes(region);
    part.region = rebound(digits, digits.rows, digits.columns, {}, &kept);
    for (const int tensor : kept) {
      part.tensors.push_back(guest_.tensors[tensor]);
      part.region.tensors.push_back(fusion_.tensors[guest_.tensors[tensor]]);
    }
    const auto place = [&](int tensor) { return static_cast<int>(std::ranges::find(kept, tensor) - kept.begin()); };
    for (const auto& [read, written] : own_.overwrites) {
      if (std::max(place(read), place(written)) < std::ssize(kept))
        part.region.overwrites[place(read)] = place(written);
    }
    return part;
  }

  Fusion& fusion_;
  const Fusion::Part& host_;
  Fusion::Part guest_;
  const std::function<bool(int)> is_free_;
  const Region& own_;
  const std::vector<bool> varies_ = own_.terms.varying(own_.columns, own_.columns);
  const std::vector<bool> follows_ = after_reductions(own_.terms);
  Region both_;
  Region of_rows_{own_.rows};
  Region of_elements_{own_.rows + own_.columns};
  std::optional<TermCopier> to_host_;
  TermCopier to_rows_{own_.terms, of_rows_.terms, {}};
  TermCopier to_elements_{own_.terms, of_elements_.terms, {}};
  std::map<TermId, int> homes_;
  bool is_legal_ = true;
};

class TotalMaker {
 public:
  TotalMaker(Fusion& fusion, const AcceptTotals& accept) : fusion_(fusion), accept_(accept) {}

  void run() {
    // A row reduction usually has all that its guest reads, and a GEMM only its own result.
    for (const bool into_gemms : {false, true}) {
      for (size_t guest = 0; guest < parts_.size(); ++guest) find_host(guest, into_gemms);
    }
    std::erase_if(parts_, [](const Fusion::Part& part) { return part.region.stores.empty(); });
  }

 private:
  void find_host(size_t guest, bool is_gemm) {
    const std::vector<TermId> reductions = movable_reductions(parts_[guest].region);
    const Region& own = parts_[guest].region;
    const auto is_sum = [&](TermId id) { return own.terms[id].reducer == Reducer::Sum; };
    if (reductions.empty() ||
        !(is_gemm ? has_cheap_elements(own, reductions) : std::ranges::all_of(reductions, is_sum)))
      return;
    for (size_t host = 0; host < parts_.size(); ++host) {
      if (host != guest && can_host(host, guest) && has_gemm(parts_[host].region) == is_gemm &&
          move(guest, host, reductions))
        return;
    }
  }

  bool can_host(size_t host, size_t guest) const {
    const std::vector<int>& tensors = parts_[host].tensors;
    return std::ranges::find_first_of(tensors, parts_[guest].tensors) != tensors.end() &&
           is_dense(parts_[host].region) && is_plain(parts_[host].region);
  }

  bool any_between(size_t a, size_t b, const std::function<bool(const Fusion::Part&)>& holds) const {
    const auto [first, last] = std::minmax({a, b});
    return std::ranges::any_of(std::span(parts_).subspan(first + 1, last - first - 1), holds);
  }

  /// What is left of an earlier guest follows the host. A later one's stays, so only the reductions' elements move.
  bool can_move(size_t guest, size_t host, const std::vector<TermId>& reductions) const {
    const Fusion::Part& own = parts_[guest];
    if (guest < host)
      return !any_between(guest, host + 1, [&](const Fusion::Part& other) { return conflict(own, other); });
    return std::ranges::none_of(own.region.terms.needed_by(reductions), [&](TermId id) {
      const Term& load = own.region.terms[id];
      const auto writes_it = [&](const Fusion::Part& other) { return writes(other, own.tensors[load.tensor]); };
      return load.kind == Kind::Load && any_between(host, guest, writes_it);
    });
  }

  bool move(size_t guest, size_t host, const std::vector<TermId>& reductions) {
    if (!can_move(guest, host, reductions)) return false;
    const auto known_tensors = std::ssize(fusion_.tensors);
    const auto is_free = [&](int tensor) {
      return !any_between(host, guest, [&](const Fusion::Part& other) { return touches(other, tensor); });
    };
    const std::vector<Fusion::Part> after = Move(fusion_, parts_[host], parts_[guest], is_free).parts();
    if (after.empty() ||
        !accept_(transformed(after, &Fusion::Part::region), {parts_[host].region, parts_[guest].region})) {
      fusion_.tensors.erase(fusion_.tensors.begin() + known_tensors, fusion_.tensors.end());
      return false;
    }
    parts_[host] = after[0];
    parts_[guest] = {};
    parts_.insert(parts_.begin() + static_cast<int64_t>(std::max(guest, host)) + 1, after.begin() + 1, after.end());
    return true;
  }

  Fusion& fusion_;
  std::vector<Fusion::Part>& parts_ = fusion_.parts;
  const AcceptTotals& accept_;
};

}  // namespace

Axes total_axes(const Region& region) {
  const auto total = std::ranges::find_if(region.stores, [](const Region::Store& x) { return x.total.has_value(); });
  return used_by(total->offset, region.rows + region.columns);
}

Axes axes_under_totals(const Region& region) {
  const Axes kept = total_axes(region);
  Axes axes = region.rows;
  std::erase_if(axes, [&](const Axis& axis) { return find_axis(kept, axis.name) != nullptr; });
  return axes;
}

std::pair<Region, Region> apart_from_totals(const Region& region) {
  Region gemm = region;
  std::erase_if(gemm.stores, [](const Region::Store& store) { return store.total.has_value(); });
  const Axes kept = total_axes(region);
  Region reduction{.rows = kept, .columns = axes_under_totals(region), .tensors = region.tensors};
  TermCopier copy(gemm.terms, reduction.terms, {});
  for (const Region::Store& store : gemm.stores) {
    const TermId value = gemm.terms.rounded(store.value);
    if (store.guard.is(1))
      copy.assume(value, reduction.terms.load(store.tensor, gemm.terms[value].dtype, store.offset));
  }
  for (const Region::Store& store : region.stores) {
    if (!store.total) continue;
    const TermId total = reduced(reduction.terms, copy(store.value), *store.total);
    reduction.stores.push_back(
        {store.tensor, store.offset, reduction.terms.apply(Op::Cast, {total}, region.tensors[store.tensor].dtype)});
  }
  ensure(!has_gemm(reduction), "a total needs more of a GEMM than it stores");
  return {rebound(gemm, gemm.rows, gemm.columns, {}), with_digit_axes(rebound(reduction, kept, reduction.columns, {}))};
}

void make_totals(Fusion& fusion, const AcceptTotals& accept) { TotalMaker(fusion, accept).run(); }

}  // namespace warpsmith
