#include "compiler/fuse/inlining.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/rounding.h"
#include "compiler/fuse/unrolling.h"

namespace warpsmith {
namespace {

constexpr int64_t kFewestInlinedElements = 1 << 14;
constexpr int kMostInlinedTerms = 3000;
constexpr int kLargestInlinedIndex = 128;
constexpr size_t kMostInliningReaders = 12;
/// No race checks the estimates, so a close call stays as the fuser left it.
constexpr double kLeastGain = 0.08;

/// Maps, scatters and plain reductions. The strategies for anything else look for their operands in memory.
bool is_elementwise_inside(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind > Term::Kind::Reduce || !region.terms[id].own.empty()) return false;
  }
  return !has_gemm(region) && !ragged_span(region) && !region.has_totals() && !region.steps &&
         region.overwrites.empty();
}

bool holds_for(const Term& load, const Index& condition) { return both(load.guard, condition) == load.guard; }

/// The point of `axes` at which `offset` is what `load` reads. Under a guard, as beside padding, a neighbour's is a
/// plain shift of the centre's, which `solve` can't know to stay in its line.
Bindings point_read(const Index& offset, const Axes& axes, const Term& load) {
  int64_t shift = load.index.constant() - offset.constant();
  Bindings point = solve(offset, axes, load.index - shift);
  for (const Axis& axis : axes) {
    const int64_t step = offset.factor_of(axis.name);
    const int64_t moved = step > 0 ? floor_div(shift + step / 2, step) : 0;
    shift -= moved * step;
    Index& coordinate = point.at(axis.name);
    coordinate = coordinate + moved;
    if (!holds_for(load, within(coordinate, axis.length()))) return solve(offset, axes, load.index);
  }
  return shift == 0 ? point : solve(offset, axes, load.index);
}

/// What `load` would read of the maker's stores, as new terms.
std::optional<TermId> made_again(const Region& maker, const Term& load, const Axes& around, Terms& terms) {
  const bool is_whole = std::ranges::count(maker.stores, load.tensor, &Region::Store::tensor) == 1;
  for (const Region::Store& store : maker.stores) {
    if (store.tensor != load.tensor) continue;
    const Axes axes = maker.per_column(store) ? maker.rows + maker.columns : maker.rows;
    const std::optional<Axes> used = distinct_along(store.offset, axes);
    if (!used || volume(*used) != volume(axes)) return std::nullopt;
    const Bindings point = point_read(store.offset, *used, load);
    const auto is_inside = [&](const Axis& axis) {
      return holds_for(load, within(point.at(axis.name), axis.length()));
    };
    if (!is_whole &&
        !(always_equal(store.offset.substitute(point), load.index, around) && std::ranges::all_of(*used, is_inside)))
      continue;
    TermCopier copy(maker.terms, terms, point, [&](TermId, Term& term) -> std::optional<TermId> {
      if (term.kind == Term::Kind::Load || term.kind == Term::Kind::Lookup) term.guard = both(term.guard, load.guard);
      return folded(terms, term);
    });
    return as_loaded(terms, copy(store.value), load);
  }
  return std::nullopt;
}

/// Whether it looks up more elements of a tensor than that has. The cost model can't tell how near each other they lie,
/// so it is no guide to what more lookups in their place would cost.
bool gathers_again(const Fusion::Part& reader, const std::set<int>& tensors) {
  const Region& region = reader.region;
  std::map<int, int64_t> reads;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& load = region.terms[id];
    if (load.kind != Term::Kind::Load || !tensors.contains(reader.tensors[load.tensor]) ||
        lookups_in(load.index).empty())
      continue;
    if ((reads[load.tensor] += volume(region.rows + region.columns)) > region.tensors[load.tensor].numel()) return true;
  }
  return false;
}

/// `reader` with no loads of `tensors`.
std::optional<Region> with_inlined(const Region& reader, const Region& maker, const std::set<int>& tensors) {
  Region merged{reader.rows, reader.columns};
  bool legal = true;
  TermCopier copy(reader.terms, merged.terms, {}, [&](TermId, Term& load) -> std::optional<TermId> {
    if (!legal || load.kind != Term::Kind::Load || !tensors.contains(load.tensor)) return std::nullopt;
    const std::optional<TermId> value = made_again(maker, load, reader.rows + reader.columns, merged.terms);
    legal = value && merged.terms.size() <= kMostInlinedTerms;
    return value;
  });
  for (const Region::Store& store : reader.stores) merged.stores.push_back(copy(store));
  for (TermId id = 0; legal && id < merged.terms.size(); ++id)
    legal = merged.terms[id].index.size() + merged.terms[id].guard.size() <= kLargestInlinedIndex;
  return legal ? std::optional(std::move(merged)) : std::nullopt;
}

class Inliner {
 public:
  Inliner(Fusion& fusion, const Estimator& estimate) : fusion_(fusion), parts_(fusion.parts), estimate_(estimate) {}

  /// Cheap tensors go one by one. Those that share their work may pay only together.
  void run() {
    for (size_t maker = parts_.size(); maker-- > 0;) {
      if (const std::set<int> all = candidates(maker); all.size() > 1) try_inlining(maker, all);
      for (const int tensor : candidates(maker)) try_inlining(maker, {tensor});
    }
    std::erase_if(parts_, [](const Fusion::Part& part) { return part.region.stores.empty(); });
  }

 private:
  /// The tensors that a part alone writes, from no reduction, for other regions only.
  std::set<int> candidates(size_t maker) const {
    const Fusion::Part& part = parts_[maker];
    std::set<int> found;
    for (const Region::Store& store : part.region.stores) {
      const int tensor = part.tensors[store.tensor];
      const SizedTensor& spec = fusion_.tensors[tensor];
      // Rounding to 16 bits is settled for each place where a value is computed.
      if (tensor >= fusion_.inputs + fusion_.outputs && spec.numel() >= kFewestInlinedElements &&
          !is_narrow_float(spec.dtype))
        found.insert(tensor);
    }
    if (found.empty() || !is_plain(part.region) || !is_elementwise_inside(part.region)) return {};
    const std::vector<bool> waits = after_reductions(part.region.terms);
    for (const Region::Store& store : part.region.stores) {
      if (waits[store.value] || !store.guard.is(1)) found.erase(part.tensors[store.tensor]);
    }
    std::erase_if(found, [&](int tensor) {
      return std::ranges::count_if(parts_, [&](const Fusion::Part& other) { return writes(other, tensor); }) > 1;
    });
    return found;
  }

  double time_of(const Fusion::Part& part) const { return part.region.stores.empty() ? 0 : estimate_(part.region); }

  /// The readers of `tensors`, each as it would be without them if it can be.
  std::map<size_t, std::optional<Fusion::Part>> readers_without(size_t maker, const Region& made,
                                                                const std::set<int>& tensors) const {
    std::map<size_t, std::optional<Fusion::Part>> readers;
    bool operands_last = true;
    for (size_t n = maker + 1; n < parts_.size(); ++n) {
      const Fusion::Part& part = parts_[n];
      operands_last = operands_last &&
                      std::ranges::none_of(parts_[maker].tensors, [&](int tensor) { return writes(part, tensor); });
      if (std::ranges::none_of(tensors, [&](int tensor) { return touches(part, tensor); })) continue;
      std::optional<Fusion::Part>& reader = readers[n];
      if (!operands_last || readers.size() > kMostInliningReaders || !is_elementwise_inside(part.region) ||
          gathers_again(part, tensors))
        continue;
      if (const std::optional<Region> merged = with_inlined(renumbered(part), made, tensors))
        reader = with_stores_apart(part_of(*merged, fusion_, part));
    }
    return readers;
  }

  /// Either every reader computes the tensors, which are then not stored, or only those that gain by it themselves.
  void try_inlining(size_t maker, const std::set<int>& tensors) {
    const auto is_inlined = [&](const Region::Store& store) { return tensors.contains(store.tensor); };
    const Region made = with_steps_pinned(renumbered(parts_[maker]), is_inlined);
    auto readers = readers_without(maker, made, tensors);
    if (std::ranges::none_of(readers, [](const auto& reader) { return reader.second.has_value(); })) return;

    double before = time_of(parts_[maker]);
    double by_some = before;
    double by_all = 0;
    std::set<size_t> gaining;
    for (const auto& [n, reader] : readers) {
      const double old = time_of(parts_[n]);
      const double merged = reader ? time_of(*reader) : INFINITY;
      if (merged < (1 - kLeastGain) * old) gaining.insert(n);
      before += old;
      by_some += gaining.contains(n) ? merged : old;
      by_all += merged;
    }
    Region rest = made;
    std::erase_if(rest.stores, is_inlined);
    const Fusion::Part remainder = with_stores_apart(part_of(rest, fusion_, parts_[maker]));
    const double saved = time_of(parts_[maker]) - time_of(remainder);
    by_all += time_of(remainder);
    const bool takes_all = by_all < by_some && before - by_all > kLeastGain * saved;
    if (!takes_all && gaining.empty()) return;
    for (auto& [n, reader] : readers) {
      if (reader && (takes_all || gaining.contains(n))) parts_[n] = std::move(*reader);
    }
    parts_[maker] = takes_all || gaining.size() == readers.size()
                        ? remainder
                        : with_stores_apart(part_of(made, fusion_, parts_[maker]));
  }

  Fusion& fusion_;
  std::vector<Fusion::Part>& parts_;
  const Estimator& estimate_;
};

}  // namespace

void inline_where_it_pays(Fusion& fusion, const Estimator& estimate) { Inliner(fusion, estimate).run(); }

}  // namespace warpsmith
