#include "compiler/strategy/select/sorts.h"

#include <algorithm>

#include "ir/support/error.h"

namespace warpsmith::strategy {
namespace {

using Kind = Term::Kind;

constexpr int64_t kShortestChunk = 1024;
constexpr int64_t kLeastShrinking = 8;  // from a chunk to what is kept of it

/// A top-k with too few rows to fill the GPU: that of each chunk, and then that of those.
void offer_split(const Region& region, int64_t chunk_length, const Context& context, Plans& plans) {
  const TermId sort_id = *sort_in(region);
  const Term& sort = region.terms[sort_id];
  const Index count = length_of(region.columns);
  const Axis chunk = Axis::of("chunk", ceil_div(length_of(sort.own), chunk_length));
  const Axis within{sort.own[0].name, chunk_length};
  const Axis kept = Axis::of(within.name, chunk.length() * count);
  const SizedTensor scratch("kept_keys", sort.dtype, length_of(region.rows) * kept.length());
  const int tensor = static_cast<int>(region.tensors.size());

  Region chunks{region.rows + Axes{chunk}, region.columns, {}, {}, region.tensors, region.sizes};
  chunks.tensors.push_back(scratch);
  const Index place = position_in({chunk, within});
  const Index inside = less(place, length_of(sort.own));
  const std::vector<bool> varies = region.terms.varying(sort.own, region.columns);
  TermCopier copy(region.terms, chunks.terms, {{within.name, place}}, [&](TermId id, Term& term) {
    if ((term.kind == Kind::Load || term.kind == Kind::Lookup) && varies[id]) term.guard = both(term.guard, inside);
    return std::nullopt;
  });
  Term partial = sort;
  const TermId key = copy(sort.operands[0]);
  const TermId highest = chunks.terms.constant(sort.dtype, {0, highest_integer(sort.dtype)});
  partial.operands = {chunks.terms.apply(Op::Where, {chunks.terms.iota(DType::Bool, inside), key, highest})};
  partial.own = {within};
  chunks.stores = {{tensor, position_in(chunks.rows + chunks.columns), chunks.terms.add(partial)}};

  Region whole = with_sort_replaced(region, [&](Terms& terms, Term merged) {
    merged.operands = {terms.load(tensor, sort.dtype, position_in(region.rows + Axes{kept}))};
    merged.own = {kept};
    merged.field = 0;
    return terms.add(merged);
  });
  whole.tensors = chunks.tensors;

  Plans firsts;
  offer_block_sorts(chunks, context, firsts);
  if (firsts.empty()) return;
  rank(firsts);
  Plan plan = std::move(firsts[0]);
  const Plan rest = sort_plans(whole, context)[0];
  plan.subject = summary(region);
  plan.parameters.add("split", chunk_length, "; split into chunks of {0}");
  plan.steps.insert(plan.steps.end(), rest.steps.begin(), rest.steps.end());
  plan.scratch = {scratch};
  plan.scratch.insert(plan.scratch.end(), rest.scratch.begin(), rest.scratch.end());
  offer(std::move(plan), context, plans);
}

void offer_splits(const Region& region, const Context& context, Plans& plans) {
  const int64_t length = volume(region.terms[*sort_in(region)].own);
  const int64_t rows = volume(region.rows);
  const int64_t shortest = std::max(kShortestChunk, kLeastShrinking * length_of(region.columns).range().high);
  for (const int64_t blocks : {1, 4}) {
    const int64_t wanted = blocks * context.target.multiprocessors;
    const int64_t chunk = next_power_of_two(std::max(shortest, length * rows / wanted));
    if (2 * chunk <= length) offer_split(region, chunk, context, plans);
  }
}

}  // namespace

Keys::Keys(const Region& whole)
    : sort(*sort_in(whole)), type(whole.terms[sort].dtype), region{whole.rows, whole.terms[sort].own, {},
                                                                   {},         whole.tensors,         whole.sizes} {
  TermCopier copy(whole.terms, region.terms, {}, [](TermId, Term& term) {
    term.own.clear();
    return std::nullopt;
  });
  key = copy(whole.terms[sort].operands[0]);
  for (TermId id = 0; id < whole.terms.size(); ++id) {
    if (id != sort && !whole.terms[id].own.empty()) statistics[id] = copy(id);
  }
}

std::string Keys::padded(Builder& builder, const std::string& keys, const Index& inside) const {
  if (inside.is(1)) return keys;
  return builder.apply(Op::Where,
                       {builder.define("inside", schedule::Iota{{}, DType::Bool, inside}), keys,
                        builder.define("highest", schedule::Constant{{}, type, {0, highest_integer(type)}})});
}

std::string Keys::emit(Builder& builder, Emitter& emitter, const Index& inside) const {
  emitter.load_first({key});
  return padded(builder, emitter(key), inside);
}

Region with_sort_replaced(const Region& region, const std::function<TermId(Terms&, const Term&)>& replace) {
  const TermId sort = *sort_in(region);
  Region result{region.rows, region.columns, {}, {}, region.tensors, region.sizes};
  TermCopier copy(region.terms, result.terms, {});
  copy.assume(sort, replace(result.terms, region.terms[sort]));
  for (const Region::Store& store : region.stores) result.stores.push_back(copy(store));
  return result;
}

Plans sort_plans(const Region& region, const Context& context) {
  Plans plans;
  offer_block_sorts(region, context, plans);
  if (Keys(region).statistics.empty()) {
    offer_radix_sorts(region, context, plans);
    offer_splits(region, context, plans);
  }
  if (plans.empty()) fail("no kernel on the {} can do the {}", context.target.name, summary(region));
  rank(plans);
  return plans;
}

}  // namespace warpsmith::strategy
