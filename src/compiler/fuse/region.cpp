#include "compiler/fuse/region.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"
#include "ir/reducer_state.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr int64_t kLeastReuse = 2;

std::string tensor_signature(const SizedTensor& spec) {
  return fmt::format("{} {} {}", name_of(spec.dtype), spec.sized_span().text(), spec.alignment);
}

std::string steps_signature(const TileSteps& steps) {
  std::string text = steps.reversed ? "reversed steps\n" : "steps\n";
  for (const TileSteps::Held& held : steps.held) {
    text += fmt::format("{} {} {} {}\n", static_cast<int>(held.kind), held.column.name, held.start, held.next);
    for (const TileSteps::Product& each : held.products)
      text += fmt::format("{} {} {}\n", each.left, each.depth.name, join(each.right));
  }
  return text;
}

}  // namespace

std::vector<TermId> Region::Store::lookups() const {
  std::vector<TermId> ids = lookups_in(offset);
  std::ranges::copy(lookups_in(guard), std::back_inserter(ids));
  return ids;
}

std::vector<TermId> Region::Store::sources() const {
  std::vector<TermId> ids = lookups();
  ids.push_back(value);
  return ids;
}

std::vector<TermId> TileSteps::Held::sources() const {
  if (kind == Kind::Carried) return {next};
  std::vector<TermId> ids;
  if (start >= 0) ids.push_back(start);
  for (const Product& product : products) ids.push_back(product.left);
  return ids;
}

bool Region::has(Term::Kind kind) const {
  for (TermId id = 0; id < terms.size(); ++id) {
    if (terms[id].kind == kind) return true;
  }
  return false;
}

bool Region::writes(int tensor) const { return std::ranges::find(stores, tensor, &Store::tensor) != stores.end(); }

bool Region::has_totals() const {
  return std::ranges::any_of(stores, [](const Store& store) { return store.total.has_value(); });
}

std::vector<TermId> Region::stored_terms() const {
  std::vector<TermId> ids;
  for (const Store& store : stores) std::ranges::copy(store.sources(), std::back_inserter(ids));
  return ids;
}

TermId reduced(Terms& terms, TermId element, const Region::Total& total, Axes own) {
  return terms.add({.kind = Term::Kind::Reduce,
                    .dtype = field_type(total.reducer, total.field, terms[element].dtype),
                    .operands = {element},
                    .reducer = total.reducer,
                    .field = total.field,
                    .own = std::move(own)});
}

bool is_gemm(const Region& region, TermId id) {
  const Term& sum = region.terms[id];
  if (sum.kind != Term::Kind::Reduce || sum.reducer != Reducer::Sum) return false;
  const Term& product = region.terms[sum.operands[0]];
  if (product.kind != Term::Kind::Apply || product.op != Op::Mul) return false;
  if (!lookups_in(sum.guard).empty()) {
    const std::optional<RaggedSpan> span = ragged_span(region);
    if (!span || sum.guard != span->holds(region)) return false;
  }
  if (!sum.own.empty() && (volume(sum.own) == 1 || volume(region.columns) == 1 || ragged_span(region))) return false;
  // Each operand must run along the sum, and ignore some other axis along which the other one varies.
  std::array<std::vector<Index>, 2> indices;
  for (const int side : {0, 1}) {
    for (const TermId source : region.terms.needed_by({product.operands[side]})) {
      indices[side].insert(indices[side].end(), {region.terms[source].index, region.terms[source].guard});
    }
  }
  std::vector<Index> all = indices[0];
  all.insert(all.end(), indices[1].begin(), indices[1].end());
  // Along an axis that moves a ragged sum's span, neither operand is read again.
  std::vector<Index> of_span;
  for (const TermId source : region.terms.needed_by(lookups_in(sum.guard)))
    of_span.push_back(region.terms[source].index);
  all.insert(all.end(), of_span.begin(), of_span.end());
  const Digits digits = split_into_digits(sum.own.empty() ? region.rows : region.rows + region.columns, all);
  std::array<std::set<std::string>, 2> used;
  for (const int side : {0, 1}) {
    indices[side].insert(indices[side].end(), of_span.begin(), of_span.end());
    for (const Index& index : indices[side]) {
      index.substitute(digits.values).for_each_atom([&](const Atom& atom) { used[side].insert(atom.name); });
    }
    const auto along = [&](const Index& index) { return uses_any(index, sum.own.empty() ? region.columns : sum.own); };
    if (std::ranges::none_of(indices[side], along)) return false;
  }
  std::array<int64_t, 2> reuse = {1, 1};
  for (const Axis& axis : digits.axes) {
    for (const int side : {0, 1}) {
      if (!used[side].contains(axis.name) && used[1 - side].contains(axis.name)) reuse[side] *= axis.extent;
    }
  }
  // With one vector as an operand, as in a weighted sum, the work is that of an ordinary reduction.
  return std::min(reuse[0], reuse[1]) >= kLeastReuse;
}

bool has_gemm(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (is_gemm(region, id)) return true;
  }
  return false;
}

std::optional<TermId> sort_in(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Sort) return id;
  }
  return std::nullopt;
}

Region rebound(const Region& region, Axes rows, Axes columns, const Bindings& axes, std::vector<int>* kept) {
  Region result{.rows = std::move(rows), .columns = std::move(columns), .sizes = region.sizes};
  std::vector<int> numbers;
  const auto renumber = [&](int& tensor) {
    const auto place = static_cast<int>(std::ranges::find(numbers, tensor) - numbers.begin());
    if (place == std::ssize(numbers)) {
      numbers.push_back(tensor);
      if (!region.tensors.empty()) result.tensors.push_back(region.tensors[tensor]);
    }
    tensor = place;
  };
  TermCopier copy(region.terms, result.terms, axes, [&](TermId, Term& term) -> std::optional<TermId> {
    for (Axis& own : term.own) {  // a crossed sum follows its rows
      const Axis* row = find_axis(result.rows, own.name);
      if (row != nullptr && find_axis(region.rows, own.name) != nullptr) own = *row;
    }
    if (term.kind != Term::Kind::Load) return std::nullopt;
    if (kept != nullptr && !term.guard.is(0)) renumber(term.tensor);
    return result.terms.load(term.tensor, term.dtype, term.index, term.guard);
  });
  if (region.steps) result.steps = copy(*region.steps);
  for (const Region::Store& store : region.stores) result.stores.push_back(copy(store));
  if (kept == nullptr) {
    result.tensors = region.tensors;
    result.overwrites = region.overwrites;
    return result;
  }
  for (Region::Store& store : result.stores) renumber(store.tensor);
  *kept = numbers;
  return result;
}

std::string signature(const Region& region) {
  std::string text = fmt::format("({}) ({}) {}\n", text_of(region.rows), text_of(region.columns),
                                 join(region.tensors, ", ", tensor_signature));
  for (const auto& [name, size] : region.sizes)
    text += fmt::format("{} {} {}\n", name, size.range().low, size.range().high);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& t = region.terms[id];
    text +=
        fmt::format("{} {} ({}) [{}] [{}] {} {} {} {} {} {} {} {} ({})\n", static_cast<int>(t.kind), name_of(t.dtype),
                    join(t.operands), t.index.text(), t.guard.text(), t.tensor, info(t.op).name, t.value.real,
                    t.value.integer, t.bound.text(), info(t.reducer).name, t.field, t.tf32, text_of(t.own));
    if (t.arithmetic != Arithmetic::Free) text += fmt::format("pinned {}\n", static_cast<int>(t.arithmetic));
  }
  for (const auto& [read, written] : region.overwrites) text += fmt::format("{} overwrites {}\n", written, read);
  for (const Region::Store& store : region.stores) {
    text += fmt::format("{}[{}] = {} [{}] {}\n", store.tensor, store.offset.text(), store.value, store.guard.text(),
                        store.reducer ? info(*store.reducer).name : "");
    if (store.total) text += fmt::format("total {} {}\n", info(store.total->reducer).name, store.total->field);
  }
  return region.steps ? text + steps_signature(*region.steps) : text;
}

std::string summary(const Region& region) {
  if (region.steps) {
    const int64_t count = region.rows[0].extent;
    const auto gemms = sum_over(region.steps->held, [](const TileSteps::Held& held) { return held.products.size(); });
    return fmt::format("loop of {} steps{} on {} rows", count, gemms > 0 ? fmt::format(" of {} GEMMs", gemms) : "",
                       volume(region.rows) / count);
  }
  std::vector<std::string> reductions;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.kind < Term::Kind::Reduce) continue;
    if (term.kind == Term::Kind::Sort) {
      const Index keys = length_of(term.own);
      reductions.push_back(keys == length_of(region.columns) ? "sort" : "top-k among " + keys.text());
      continue;
    }
    const std::string name =
        is_gemm(region, id) ? "GEMM"
                            : (term.kind == Term::Kind::Scan ? "running " : "") + std::string(info(term.reducer).name);
    if (std::ranges::find(reductions, name) == reductions.end()) reductions.push_back(name);
  }
  if (const std::optional<RaggedSpan> span = ragged_span(region)) {
    int64_t features = 1;
    for (const Axis& axis : region.rows)
      features *= region.terms.varying({axis}, region.columns)[span->start] ? 1 : axis.extent;
    return fmt::format("ragged {} of {} entries in {} rows{}", reductions.empty() ? "map" : join(reductions, " and "),
                       volume(region.columns), volume(region.rows) / features,
                       features == 1 ? "" : fmt::format(", {} wide", features));
  }
  if (reductions.empty()) {
    return fmt::format("{} of {} elements",
                       region.stores[0].reducer || !region.stores[0].lookups().empty() ? "scatter" : "map",
                       length_of(region.rows + region.columns).text());
  }
  const auto total = std::ranges::find_if(region.stores, [](const Region::Store& x) { return x.total.has_value(); });
  const std::string totals =
      total == region.stores.end() ? "" : fmt::format(", and the {} of each column", info(total->total->reducer).name);
  return fmt::format("{} of {} rows of {}{}", join(reductions, " and "), length_of(region.rows).text(),
                     length_of(region.columns).text(), totals);
}

}  // namespace warpsmith
