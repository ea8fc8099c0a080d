#include "compiler/fuse/recomputing.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/parts.h"
#include "compiler/fuse/unrolling.h"

namespace warpsmith {
namespace {

constexpr int kMostRecomputedTerms = 320;

std::vector<Term> reads_of(const Region& region, int tensor) {
  std::vector<Term> loads;
  for (const TermId id : region.terms.needed_by(region.stored_terms())) {
    const Term& term = region.terms[id];
    if (term.kind == Term::Kind::Load && term.tensor == tensor) loads.push_back(term);
  }
  return loads;
}

int64_t elements_read(const Region& map, int tensor) { return std::ssize(reads_of(map, tensor)) * volume(map.rows); }

/// The map as it is, or with neighbours or halves of an axis paired, whichever reads the fewest elements of `tensor`.
Region reading_least(const Region& map, int tensor) {
  Region best = map;
  for (size_t axis = 0; axis < map.rows.size(); ++axis) {
    if (map.rows[axis].extent % 2 != 0) continue;
    for (const int64_t gap : {map.rows[axis].extent / 2, int64_t{1}}) {
      Region paired = in_pairs(map, axis, gap);
      if (elements_read(paired, tensor) < elements_read(best, tensor)) best = std::move(paired);
    }
  }
  return best;
}

/// `reader`, which computes what it loaded of the producer's `store`. The producer's reductions run over the reader's
/// columns, or a map gets the producer's.
std::optional<Region> with_producer(const Region& reader, const Region& producer, const Region::Store& store) {
  const bool per_column = producer.per_column(store);
  const Axes axes = per_column ? producer.rows + producer.columns : producer.rows;
  const std::optional<Axes> used = distinct_along(store.offset, axes);
  if (!used || volume(*used) != volume(axes) || !store.guard.is(1)) return std::nullopt;
  Region merged{reader.rows, per_column ? reader.columns : producer.columns};
  bool legal = true;
  TermCopier outer(reader.terms, merged.terms, {}, [&](TermId, Term& load) -> std::optional<TermId> {
    if (load.kind != Term::Kind::Load || load.tensor != store.tensor) return std::nullopt;
    const Bindings point = solve(store.offset, *used, load.index);
    legal = legal && load.guard.is(1) && lookups_in(load.index).empty();
    if (per_column) {
      legal = legal && position_in(producer.columns).substitute(point) == position_in(merged.columns) &&
              !uses_any(position_in(producer.rows).substitute(point), merged.columns);
    }
    if (!legal) return std::nullopt;
    return merged.terms.rounded(TermCopier(producer.terms, merged.terms, point)(store.value));
  });
  for (const Region::Store& each : reader.stores) merged.stores.push_back(outer(each));
  return legal && merged.terms.size() <= kMostRecomputedTerms ? std::optional(std::move(merged)) : std::nullopt;
}

/// Multiplies a float32 sum by the statistics that each of its terms was multiplied by, so that one pass makes both.
class StatisticsOutside {
 public:
  explicit StatisticsOutside(const Region& region) : region_(region), result_{region.rows, region.columns} {}

  Region run() {
    TermCopier copy(region_.terms, result_.terms, {}, [&](TermId, Term& term) -> std::optional<TermId> {
      if (!term.reduces_columns() || term.reducer != Reducer::Sum || term.dtype != DType::F32) return std::nullopt;
      varies_ = result_.terms.varying(region_.columns, region_.columns);
      outside_.clear();
      if (varies_[term.operands[0]]) term.operands[0] = without_statistics(term.operands[0]);
      TermId sum = result_.terms.add(term);
      for (const TermId factor : outside_) sum = result_.terms.apply(Op::Mul, {sum, factor});
      return sum;
    });
    for (const Region::Store& store : region_.stores) result_.stores.push_back(copy(store));
    return std::move(result_);
  }

 private:
  bool is_statistic(TermId id) const {
    const Terms& terms = result_.terms;
    return !varies_[id] &&
           std::ranges::any_of(terms.needed_by({id}), [&](TermId each) { return terms[each].reduces_columns(); });
  }

  TermId without_statistics(TermId id) {
    const Term product = result_.terms[id];
    if (product.kind != Term::Kind::Apply || product.op != Op::Mul || !varies_[id]) return id;
    for (const int side : {0, 1}) {
      if (!is_statistic(product.operands[side])) continue;
      outside_.push_back(product.operands[side]);
      return without_statistics(product.operands[1 - side]);
    }
    const std::vector<TermId> factors = {without_statistics(product.operands[0]),
                                         without_statistics(product.operands[1])};
    return factors == product.operands ? id : result_.terms.apply(Op::Mul, factors);
  }

  const Region& region_;
  Region result_;
  std::vector<bool> varies_;
  std::vector<TermId> outside_;
};

class Recomputer {
 public:
  Recomputer(Fusion& fusion, const AcceptRecomputed& accept)
      : fusion_(fusion), accept_(accept), users_(fusion.tensors.size()) {
    for (size_t part = 0; part < fusion.parts.size(); ++part) {
      for (const int tensor : fusion.parts[part].tensors) users_[tensor].insert(part);
    }
  }

  /// The later producers go first, so that a norm finds the pairs of rows that will read it.
  void run() {
    for (size_t part = fusion_.parts.size(); part-- > 0;) {
      if (fusion_.parts[part].region.columns.empty() || !is_plain(fusion_.parts[part].region)) continue;
      const Region producer = renumbered(fusion_.parts[part]);
      Region rest = producer;
      std::erase_if(rest.stores, [&](const Region::Store& store) { return hand_over(part, producer, store); });
      if (rest.stores.size() < producer.stores.size()) replace(part, part_of(rest, fusion_, fusion_.parts[part]));
    }
    std::erase_if(fusion_.parts, [](const Fusion::Part& part) { return part.region.stores.empty(); });
  }

 private:
  /// Whether what `part` reads is still the same once `reader` has run.
  bool operands_last(size_t part, size_t reader) const {
    return std::ranges::none_of(fusion_.parts[part].tensors, [&](int tensor) {
      return std::any_of(users_[tensor].upper_bound(part), users_[tensor].upper_bound(reader),
                         [&](size_t other) { return writes(fusion_.parts[other], tensor); });
    });
  }

  /// Whether every reader now computes the store's value itself.
  bool hand_over(size_t part, const Region& producer, const Region::Store& store) {
    if (store.tensor < fusion_.inputs + fusion_.outputs ||
        std::ranges::count(producer.stores, store.tensor, &Region::Store::tensor) > 1)
      return false;
    const bool per_column = producer.per_column(store);
    if (!per_column && producer.stores.size() > 1) return false;
    std::vector<std::pair<size_t, Fusion::Part>> readers;
    int64_t elements = 0;
    for (const size_t user : users_[store.tensor]) {
      if (user == part) continue;
      Region reader = renumbered(fusion_.parts[user]);
      if (user < part || !is_plain(fusion_.parts[user].region) || reader.columns.empty() == per_column ||
          !operands_last(part, user))
        return false;
      if (!per_column) reader = reading_least(reader, store.tensor);
      elements += elements_read(reader, store.tensor);
      const std::optional<Region> merged = with_producer(reader, producer, store);
      if (!merged || (!per_column && elements > volume(producer.rows))) return false;
      readers.emplace_back(user, part_of(StatisticsOutside(*merged).run(), fusion_, fusion_.parts[user]));
    }
    for (const auto& [user, merged] : readers) {
      if (!accept_(merged.region, fusion_.parts[user].region, fusion_.parts[part].region)) return false;
    }
    for (auto& [user, merged] : readers) replace(user, std::move(merged));
    return true;
  }

  void replace(size_t number, Fusion::Part part) {
    for (const int tensor : fusion_.parts[number].tensors) users_[tensor].erase(number);
    for (const int tensor : part.tensors) users_[tensor].insert(number);
    fusion_.parts[number] = std::move(part);
  }

  Fusion& fusion_;
  const AcceptRecomputed& accept_;
  std::vector<std::set<size_t>> users_;  // the parts that read or write each tensor
};

}  // namespace

void recompute_reductions(Fusion& fusion, const AcceptRecomputed& accept) { Recomputer(fusion, accept).run(); }

}  // namespace warpsmith
