#include "compiler/strategy/ragged/form.h"

#include <algorithm>

namespace warpsmith::strategy::ragged {
namespace {

using Kind = Term::Kind;

constexpr int64_t kMostSharedChannels = 1024;

std::vector<TermId> inner_reductions(const Region& region) {
  std::vector<TermId> ids = region.terms.needed_by(region.stored_terms());
  std::erase_if(ids, [&](TermId id) { return region.terms[id].own.empty(); });
  return ids;
}

/// Chooses the channels, and binds the axis of each inner reduction to them if all can share their lanes.
void choose_channels(const Region& region, const Axes& features, Form& form, Bindings& axes) {
  form.channels = features;
  const std::vector<TermId> inner = inner_reductions(region);
  if (inner.empty()) return;
  const auto any_varies = [&](const Axes& along) {
    const std::vector<bool> varies = region.terms.varying(along, region.columns);
    return std::ranges::any_of(inner, [&](TermId id) { return varies[id]; });
  };
  const int64_t depth = volume(region.terms[inner[0]].own);
  for (const TermId id : inner) {
    if (volume(region.terms[id].own) != depth || any_varies(region.terms[id].own)) return;
  }
  if (depth == 1 || depth > kMostSharedChannels) return;

  form.reduces_channels = true;
  form.heads = features;
  form.channels.clear();
  while (!form.heads.empty() && volume(form.channels) < depth) {
    form.channels.insert(form.channels.begin(), form.heads.back());
    form.heads.pop_back();
  }
  if (volume(form.channels) != depth || any_varies(form.channels)) {
    form.heads = features;
    form.channels = {{"channel", depth}};
  }
  for (const TermId id : inner) axes.merge(point_at(region.terms[id].own, position_in(form.channels)));
}

Index without_span(const Index& guard, const RaggedSpan& span) {
  Index rest = 1;
  for (const Index& part : conjuncts(guard)) {
    const std::vector<TermId> lookups = lookups_in(part);
    if (std::ranges::count(lookups, span.start) + std::ranges::count(lookups, span.end) == 0) rest = both(rest, part);
  }
  return rest;
}

/// The reduction with one field, in the type that it is computed in, so that a part of it can be stored.
TermId simple_reduction(Terms& terms, const Term& reduction, const Index& guard) {
  const DType type = compute_type(reduction.dtype);
  const auto reduced = [&](Reducer reducer, TermId element) {
    return terms.add({.kind = Kind::Reduce, .dtype = type, .operands = {element}, .guard = guard, .reducer = reducer});
  };
  const TermId element = terms.apply(Op::Cast, reduction.operands, type);
  TermId result = reduced(reduction.reducer == Reducer::Softmax ? Reducer::Max : reduction.reducer, element);
  if (reduction.field == 1)
    result = reduced(Reducer::Sum, terms.apply(Op::Exp, {terms.apply(Op::Sub, {element, result})}));
  return terms.apply(Op::Cast, {result}, reduction.dtype);
}

/// Whether a term is the maximum's weight times something that is known before the maximum is.
bool is_weighted(const Form& form, TermId id, TermId maximum) {
  const Term& term = form.region.terms[id];
  if (form.is_weight(id, maximum)) return true;
  if (term.kind != Kind::Apply || !is_float(term.dtype)) return false;
  const auto scales = [&](TermId weighted, TermId factor) {
    return form.levels[factor] < form.levels[maximum] && is_weighted(form, weighted, maximum);
  };
  const std::vector<TermId>& in = term.operands;
  if (term.op == Op::Cast) return is_weighted(form, in[0], maximum);
  if (term.op == Op::Div) return scales(in[0], in[1]);
  return term.op == Op::Mul && (scales(in[0], in[1]) || scales(in[1], in[0]));
}

void find_levels(Form& form) {
  const Terms& terms = form.region.terms;
  form.levels.resize(terms.size());
  for (const TermId id : form.live()) {
    for (const TermId source : terms.sources(id)) form.levels[id] = std::max(form.levels[id], form.levels[source]);
    if (!terms[id].reduces_columns()) continue;
    const auto maximum = std::ranges::find_if(form.reductions, [&](TermId reduction) {
      return terms[id].reducer == Reducer::Sum && terms[reduction].reducer == Reducer::Max &&
             terms[reduction].guard == terms[id].guard && is_weighted(form, terms[id].operands[0], reduction);
    });
    maximum == form.reductions.end() ? void(++form.levels[id]) : void(form.scaled[id] = *maximum);
    form.reductions.push_back(id);
  }
}

TermId before_casts(const Terms& terms, TermId id) {
  while (terms[id].kind == Kind::Apply && terms[id].op == Op::Cast &&
         compute_type(terms[terms[id].operands[0]].dtype) == compute_type(terms[id].dtype)) {
    id = terms[id].operands[0];
  }
  return id;
}

}  // namespace

int Form::passes() const {
  int count = 0;
  for (const TermId reduction : reductions) count = std::max(count, levels[reduction]);
  for (const Region::Store& store : region.stores) {
    if (region.per_column(store)) count = std::max(count, levels[store.value] + 1);
  }
  return count;
}

bool Form::can_cut() const {
  const auto of_entries = [&](const Region::Store& store) { return region.per_column(store); };
  return passes() == 1 && (!reductions.empty() || std::ranges::all_of(region.stores, of_entries));
}

bool Form::loads_entry(TermId id) const {
  const Term& term = region.terms[id];
  return term.kind == Kind::Load && term.index == entry.index() && term.guard.is(1);
}

std::vector<TermId> Form::lookups_of(int tensor) const {
  std::vector<TermId> ids = live();
  std::erase_if(ids, [&](TermId id) {
    const Term& term = region.terms[id];
    return term.kind != Kind::Lookup || !loads_entry(term.operands[0]) ||
           region.terms[term.operands[0]].tensor != tensor;
  });
  return ids;
}

bool Form::is_weight(TermId id, TermId maximum) const {
  const Terms& terms = region.terms;
  if (terms[id].kind != Kind::Apply || terms[id].op != Op::Exp) return false;
  const Term& gap = terms[terms[id].operands[0]];
  return gap.kind == Kind::Apply && gap.op == Op::Sub && before_casts(terms, gap.operands[1]) == maximum &&
         before_casts(terms, gap.operands[0]) == before_casts(terms, terms[maximum].operands[0]);
}

std::optional<Form> form_of(const Region& region, bool share_lanes) {
  const std::optional<RaggedSpan> span = ragged_span(region);
  if (!span) return std::nullopt;
  Axes rows;
  Axes features;
  for (const Axis& axis : region.rows) {
    const std::vector<bool> varies = region.terms.varying({axis}, region.columns);
    (varies[span->start] || varies[span->end] ? rows : features).push_back(axis);
  }
  if (!length_of(features).is_constant()) return std::nullopt;
  Form form{.row = Axis::of("row", length_of(rows)),
            .entry = Axis::of("entry", length_of(region.columns)),
            .channels = features};
  Bindings axes = point_at(rows, form.row.index());
  axes.merge(point_at(region.columns, form.entry.index()));
  if (share_lanes) choose_channels(region, features, form, axes);

  form.region = {
      .rows = Axes{form.row} + features, .columns = {form.entry}, .tensors = region.tensors, .sizes = region.sizes};
  TermCopier copy(region.terms, form.region.terms, axes, [&](TermId, Term& term) -> std::optional<TermId> {
    if (term.reduces_columns()) return simple_reduction(form.region.terms, term, without_span(term.guard, form.span));
    if (!term.own.empty() && form.reduces_channels) term.own = form.channels;
    return std::nullopt;
  });
  form.span = {copy(span->start), copy(span->end)};
  for (const Region::Store& store : region.stores) {
    Region::Store& copied = form.region.stores.emplace_back(copy(store));
    copied.guard = without_span(copied.guard, form.span);
  }
  find_levels(form);
  return form;
}

}  // namespace warpsmith::strategy::ragged
