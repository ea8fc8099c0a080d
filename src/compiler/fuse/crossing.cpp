#include "compiler/fuse/crossing.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"

namespace warpsmith {
namespace {

using Part = Fusion::Part;

/// A part that has GEMMs inside its GEMMs.
struct Chain {
  const Part& part;
  std::vector<TermId> inner;
  std::vector<TermId> outer;
  Axes features;  // the rows that no inner GEMM uses

  const Region& region() const { return part.region; }
  Axes axes() const { return region().rows + region().columns; }

  /// The first load of each of an inner GEMM's operands.
  std::vector<Term> loads(TermId sum) const {
    const Terms& terms = region().terms;
    std::vector<Term> found;
    for (const TermId operand : terms[terms[sum].operands[0]].operands) {
      const std::vector<TermId> ids = terms.needed_by({operand});
      const auto load = std::ranges::find(ids, Term::Kind::Load, [&](TermId id) { return terms[id].kind; });
      if (load != ids.end()) found.emplace_back(terms[*load]).tensor = part.tensors[terms[*load].tensor];
    }
    return found;
  }
};

std::optional<Chain> as_chain(const Part& part) {
  const Region& region = part.region;
  Chain chain{part};
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind < Term::Kind::Reduce) continue;
    if (!is_gemm(region, id)) return std::nullopt;
    (region.terms[id].own.empty() ? chain.outer : chain.inner).push_back(id);
  }
  const auto is_per_row = [&](const Region::Store& store) { return !store.reducer && !region.per_column(store); };
  if (chain.inner.empty() || chain.outer.empty() || !region.overwrites.empty() ||
      !std::ranges::all_of(region.stores, is_per_row))
    return std::nullopt;
  for (const Axis& axis : region.rows) {
    const std::vector<bool> varies = region.terms.varying({axis}, region.columns);
    if (std::ranges::none_of(chain.inner, [&](TermId id) { return varies[id]; })) chain.features.push_back(axis);
  }
  return chain.features.size() == 1 ? std::optional(chain) : std::nullopt;
}

/// The axes of `from` at which an inner GEMM of it reads what one of `to` does.
std::optional<Bindings> same_reads(const Chain& from, TermId from_sum, const Chain& to, TermId to_sum) {
  const std::vector<Term> mine = from.loads(from_sum);
  const std::vector<Term> theirs = to.loads(to_sum);
  if (!std::ranges::equal(mine, theirs, {}, &Term::tensor, &Term::tensor)) return std::nullopt;
  Bindings point = {{from.features[0].name, to.features[0].index()}};
  for (size_t n = 0; n < mine.size(); ++n) {
    const std::optional<Axes> used = distinct_along(mine[n].index, from.axes() + from.region().terms[from_sum].own);
    if (!used) return std::nullopt;
    point.merge(solve(mine[n].index, *used, theirs[n].index));
  }
  const auto is_placed = [&](const Axis& axis) {
    return point.contains(axis.name) && within(point.at(axis.name), axis.length()).is(1);
  };
  return std::ranges::all_of(from.axes(), is_placed) ? std::optional(point) : std::nullopt;
}

/// The guest's point for each of the host's, one for one.
std::optional<Bindings> line_up(const Chain& guest, const Chain& host) {
  if (length_of(guest.axes()) != length_of(host.axes())) return std::nullopt;
  for (const TermId sum : host.inner) {
    std::optional<Bindings> point = same_reads(guest, guest.inner[0], host, sum);
    const std::optional<Bindings> back = same_reads(host, sum, guest, guest.inner[0]);
    const auto returns = [&](const Axis& axis) {
      return always_equal(back->at(axis.name).substitute(*point), axis.index(), host.axes());
    };
    if (point && back && std::ranges::all_of(host.axes(), returns)) return point;
  }
  return std::nullopt;
}

std::optional<Part> crossed(const Chain& guest, const Chain& host) {
  const std::optional<Bindings> point = guest.outer.size() == 1 ? line_up(guest, host) : std::nullopt;
  if (!point) return std::nullopt;
  const auto moved_by = [&](const Axes& axes, const Axis& axis) {
    return std::ranges::any_of(axes, [&](const Axis& each) { return point->at(each.name).uses(axis.name); });
  };
  Axes across = host.region().rows;
  std::erase_if(across, [&](const Axis& axis) {
    return !moved_by(guest.region().columns, axis) || moved_by(guest.region().rows, axis);
  });
  if (across.empty() || length_of(across) != length_of(guest.region().columns)) return std::nullopt;

  Part both = host.part;
  const auto renumber = [&](int& tensor) {
    const auto place = std::ranges::find(both.tensors, guest.part.tensors[tensor]) - both.tensors.begin();
    if (place == std::ssize(both.tensors)) {
      both.tensors.push_back(guest.part.tensors[tensor]);
      both.region.tensors.push_back(guest.region().tensors[tensor]);
    }
    tensor = static_cast<int>(place);
  };
  TermCopier copy(guest.region().terms, both.region.terms, *point, [&](TermId, Term& term) {
    if (term.kind == Term::Kind::Load) renumber(term.tensor);
    if (term.reduces_columns()) term.own = across;
    return std::nullopt;
  });
  const auto is_shared = [&](TermId sum) { return copy(sum) < host.region().terms.size(); };
  if (!std::ranges::all_of(guest.inner, is_shared)) return std::nullopt;
  for (const Region::Store& store : guest.region().stores)
    renumber(both.region.stores.emplace_back(copy(store)).tensor);
  both.refusals.insert(both.refusals.end(), guest.part.refusals.begin(), guest.part.refusals.end());
  return both;
}

/// The parts from `first` up to `last` that must run after `first`, itself included.
std::set<size_t> followers(const std::vector<Part>& parts, size_t first, size_t last) {
  std::set<size_t> found = {first};
  for (size_t n = first + 1; n <= last; ++n) {
    const auto follows = [&](size_t earlier) { return conflict(parts[earlier], parts[n]); };
    if (std::ranges::any_of(found, follows)) found.insert(n);
  }
  return found;
}

/// Puts `both` in the place of the last of two parts, with whatever had to follow the first behind it.
void replace_pair(std::vector<Part>& parts, const std::set<size_t>& moved, size_t last, Part both) {
  std::vector<Part> result;
  for (size_t n = 0; n < last; ++n) {
    if (!moved.contains(n)) result.push_back(std::move(parts[n]));
  }
  result.push_back(std::move(both));
  for (size_t n = *moved.begin() + 1; n < parts.size(); ++n) {
    if (n > last || moved.contains(n)) result.push_back(std::move(parts[n]));
  }
  parts = std::move(result);
}

}  // namespace

std::optional<TermId> crossed_sum(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Axes& own = region.terms[id].own;
    if (!own.empty() && find_axis(region.rows, own[0].name) != nullptr) return id;
  }
  return std::nullopt;
}

Axes crossed_axes(const Region& region) {
  const Axes& across = region.terms[*crossed_sum(region)].own;
  Axes axes = region.rows;
  std::erase_if(axes, [&](const Axis& axis) { return find_axis(across, axis.name) != nullptr; });
  axes.insert(axes.end() - 1, region.columns.begin(), region.columns.end());
  return axes;
}

bool is_crossed(const Region& region, const Region::Store& store) {
  return region.per_column(store) && crossed_sum(region);
}

std::pair<Region, Region> uncrossed(const Region& region) {
  const TermId sum = *crossed_sum(region);
  Region host = region;
  std::erase_if(host.stores, [&](const Region::Store& store) { return is_crossed(region, store); });
  Region guest{crossed_axes(region), region.terms[sum].own, {}, {}, region.tensors, region.sizes};
  TermCopier copy(region.terms, guest.terms, {}, [&](TermId id, Term& term) {
    if (id == sum) term.own = {};
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) {
    if (is_crossed(region, store)) guest.stores.push_back(copy(store));
  }
  return {rebound(host, host.rows, host.columns, {}), with_digit_axes(guest)};
}

void cross_chains(Fusion& fusion, const std::function<bool(const Region&)>& accept) {
  std::vector<Part>& parts = fusion.parts;
  const auto join_earlier = [&](const Chain& later, size_t last) {
    for (size_t first = last; first-- > 0;) {
      const auto reads = [&](const Term& load) { return touches(parts[first], load.tensor); };
      const std::optional<Chain> earlier =
          std::ranges::any_of(later.loads(later.inner[0]), reads) ? as_chain(parts[first]) : std::nullopt;
      if (!earlier) continue;
      std::optional<Part> both = crossed(*earlier, later);
      if (!both) both = crossed(later, *earlier);
      const std::set<size_t> moved = followers(parts, first, last);
      if (!both || moved.contains(last) || !accept(both->region)) continue;
      replace_pair(parts, moved, last, std::move(*both));
      return;
    }
  };
  for (size_t last = parts.size(); last-- > 0;) {
    if (const std::optional<Chain> later = as_chain(parts[last])) join_earlier(*later, last);
  }
}

}  // namespace warpsmith
