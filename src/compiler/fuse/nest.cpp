#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/ragged.h"
#include "ir/support/lexer.h"

namespace warpsmith {
namespace {

/// The producer's point at which its store has the offset `target`.
std::optional<Bindings> source_point(const Region& producer, const Index& offset, const Index& target) {
  const Digits digits = split_into_digits(producer.rows + producer.columns, {offset});
  const Index linear = offset.substitute(digits.values);
  const std::optional<Axes> used = distinct_along(linear, digits.axes);
  if (!used) return std::nullopt;
  const Bindings point = solve(linear, *used, target);
  Bindings values = digits.values;
  for (auto& [name, value] : values) value = value.substitute(point);
  return values;
}

/// Holds in one of the consumer's rows for each of the producer's, if `row` reaches all of those.
std::optional<Index> once_for_each(const Index& row, const Region& producer, const Region& consumer) {
  const Digits digits = split_into_digits(consumer.rows, {row});
  const std::optional<Axes> used = distinct_along(row.substitute(digits.values), digits.axes);
  if (!used || length_of(*used) != length_of(producer.rows)) return std::nullopt;
  Index first = 1;
  for (const auto& [name, digit] : point_at(digits.axes, position_in(consumer.rows))) {
    if (find_axis(*used, name) == nullptr) first = both(first, less(digit, 1));
  }
  return first;
}

/// What a guard hides is computed all the same, so it must lie within the producer's result.
bool can_compute(const Term& load, const Region& producer, const Region::Store& store) {
  const Index elements = length_of(producer.per_column(store) ? producer.rows + producer.columns : producer.rows);
  return load.guard.is(1) || within(load.index, elements).is(1);
}

bool is_dot_product(const Region& region, TermId id) {
  const Term& sum = region.terms[id];
  return sum.kind == Term::Kind::Reduce && sum.reducer == Reducer::Sum && lookups_in(sum.guard).empty() &&
         region.terms[sum.operands[0]].kind == Term::Kind::Apply && region.terms[sum.operands[0]].op == Op::Mul;
}

}  // namespace

bool has_dot_product(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (is_dot_product(region, id)) return true;
  }
  return false;
}

TermId as_loaded(Terms& terms, TermId value, const Term& load) {
  return terms.apply(Op::Where, {terms.iota(DType::Bool, load.guard), value, terms.constant(load.dtype, {})});
}

std::optional<Region> nest(const Region& producer, const Region& consumer) {
  if (producer.columns.empty() || consumer.columns.empty() || ragged_span(producer) || ragged_span(consumer))
    return std::nullopt;
  std::optional<Index> target;
  auto read = producer.stores.end();
  for (const TermId id : consumer.terms.needed_by(consumer.stored_terms())) {
    const Term& load = consumer.terms[id];
    if (!producer.writes(load.tensor)) continue;
    if (!consumer.terms.sources(id).empty()) return std::nullopt;
    if (!uses_any(load.index, consumer.columns)) continue;
    if (target) return std::nullopt;
    target = load.index;
    read = std::ranges::find(producer.stores, load.tensor, &Region::Store::tensor);
  }
  std::optional<Bindings> point = target ? source_point(producer, read->offset, *target) : std::nullopt;
  if (!point) return std::nullopt;
  const Region::Store& store = *read;
  const bool shares_columns = producer.per_column(store);
  const Axis depth = Axis::of("depth", length_of(producer.columns));
  if (!shares_columns) {
    (*point)["q"] = depth.index();
  } else if (producer.columns != consumer.columns || point->at("q") != consumer.columns[0].index() ||
             point->at("p").uses("q")) {
    return std::nullopt;
  }

  Region nested{consumer.rows, consumer.columns};
  bool legal = true;
  TermCopier inner(producer.terms, nested.terms, *point, [&](TermId id, Term& copy) {
    if (!copy.own.empty() || (copy.reduces_columns() && !shares_columns && !is_dot_product(producer, id)))
      legal = false;
    if (copy.reduces_columns() && !shares_columns) copy.own = {depth};
    return std::nullopt;
  });
  TermCopier outer(consumer.terms, nested.terms, {}, [&](TermId, Term& copy) -> std::optional<TermId> {
    if (!copy.own.empty()) legal = false;
    const auto source = std::ranges::find(producer.stores, copy.tensor, &Region::Store::tensor);
    if (source == producer.stores.end()) return std::nullopt;
    // Any other load must be of the same row's statistics, as that of a logsumexp is.
    const bool lines_up = source == read ? copy.index == *target
                                         : shares_columns && source->guard.is(1) && inner(source->offset) == copy.index;
    legal = legal && lines_up && can_compute(copy, producer, *source);
    return as_loaded(nested.terms, inner(source->value), copy);
  });
  for (const Region::Store& each : consumer.stores) nested.stores.push_back(outer(each));
  // What else the producer gives for each row, such as the statistics that a backward pass needs, is still stored.
  for (const Region::Store& other : producer.stores) {
    if (&other == &store) continue;
    const auto once = shares_columns && !producer.per_column(other) ? once_for_each(point->at("p"), producer, consumer)
                                                                    : std::nullopt;
    if (!once) return std::nullopt;
    Region::Store& copy = nested.stores.emplace_back(inner(other));
    copy.guard = both(copy.guard, *once);
  }
  return legal ? std::optional(std::move(nested)) : std::nullopt;
}

std::optional<Region> recompute(const Region& producer, const Region& consumer) {
  // Sums of one length share an axis, so that two regions that compute the same one are seen to.
  const Index length = length_of(producer.columns);
  const Axis depth = Axis::of(identifier("depth" + length.text()), length);
  Region nested{consumer.rows, consumer.columns};
  bool legal = true;
  const auto own_sums = [&](TermId id, Term& copy) {
    if (!copy.own.empty() || (copy.reduces_columns() && !is_gemm(producer, id))) legal = false;
    if (copy.reduces_columns()) copy.own = {depth};
    return std::nullopt;
  };
  TermCopier outer(consumer.terms, nested.terms, {}, [&](TermId id, Term& copy) -> std::optional<TermId> {
    const auto store = std::ranges::find(producer.stores, copy.tensor, &Region::Store::tensor);
    if (store == producer.stores.end()) return std::nullopt;
    std::optional<Bindings> point = source_point(producer, store->offset, copy.index);
    legal = legal && point && can_compute(copy, producer, *store) && consumer.terms.sources(id).empty() &&
            !producer.per_column(*store);
    if (!legal) return std::nullopt;
    (*point)["q"] = depth.index();
    return as_loaded(nested.terms, TermCopier(producer.terms, nested.terms, *point, own_sums)(store->value), copy);
  });
  for (const Region::Store& each : consumer.stores) nested.stores.push_back(outer(each));
  return legal ? std::optional(std::move(nested)) : std::nullopt;
}

}  // namespace warpsmith
