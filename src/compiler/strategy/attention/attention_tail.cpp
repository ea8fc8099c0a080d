#include "compiler/strategy/attention/attention_tail.h"

#include <algorithm>
#include <cmath>

namespace warpsmith::strategy {
namespace {

constexpr int kPartialSums = 3;

TermId shift_for(Terms& terms, TermId top) {
  const TermId blank = terms.apply(Op::Equal, {top, terms.constant(DType::F32, {-INFINITY})});
  return terms.apply(Op::Where, {blank, terms.constant(DType::F32, {}), top});
}

/// Gives `into` the attention's stores, with the weighted sum put through what the graph does to each weight.
void add_stores(Region& into, const Region& attention, const AttentionForm& form, TermId weighted, TermId top,
                TermId total) {
  const Terms& from = attention.terms;
  Terms& terms = into.terms;
  TermCopier copy(from, terms, {});
  for (const TermId id : form.statistics)
    copy.assume(id, terms.apply(Op::Cast, {from[id].field == 0 ? top : total}, from[id].dtype));
  const auto wide = [&](TermId id) { return is_float(from[id].dtype) ? terms.apply(Op::Cast, {copy(id)}) : copy(id); };
  const TermId rebase = terms.apply(Op::Exp, {terms.apply(Op::Sub, {top, wide(form.shift)})});
  TermId result = terms.apply(Op::Mul, {weighted, rebase});
  for (const auto& [id, operand] : form.scalings) {
    std::vector<TermId> operands;
    for (const TermId each : from[id].operands) operands.push_back(operands.size() == operand ? result : wide(each));
    result = from[id].op == Op::Div ? terms.apply(Op::Mul, {result, terms.apply(Op::Reciprocal, {operands[1]})})
                                    : terms.apply(from[id].op, operands);
  }
  copy.assume(form.result, terms.apply(Op::Cast, {result}, from[form.result].dtype));
  for (const Region::Store& store : attention.stores) into.stores.push_back(copy(store));
}

}  // namespace

AttentionTail::AttentionTail(const Region& attention, const AttentionForm& form, int64_t chunks)
    : chunk{"key_chunk", chunks}, region{attention.rows, {}, {}, {}, attention.tensors} {
  Axes queries = attention.rows;
  std::erase(queries, form.features);
  const Index query = position_in(Axes{chunk} + queries);
  const Index count = length_of(queries) * chunks;
  const Index offsets[kPartialSums] = {query * form.features.extent + form.features.index(), query, query};
  const int first = static_cast<int>(region.tensors.size());
  const auto partial = [&](Terms& terms, int n) { return terms.load(first + n, DType::F32, offsets[n]); };
  // The pass knows these three, so they are never loaded.
  weighted = partial(region.terms, 0);
  top = partial(region.terms, 1);
  total = partial(region.terms, 2);
  if (chunks == 1) {
    add_stores(region, attention, form, weighted, top, total);
    return;
  }
  region.rows = Axes{chunk} + attention.rows;
  region.tensors.emplace_back("weighted_chunks", DType::F32, count * form.features.extent);
  region.tensors.emplace_back("top_chunks", DType::F32, count);
  region.tensors.emplace_back("total_chunks", DType::F32, count);
  const Index once = less(form.features.index(), 1);
  region.stores = {{first, offsets[0], weighted}, {first + 1, query, top, once}, {first + 2, query, total, once}};

  Region& merge = merge_.emplace(Region{attention.rows, {chunk}, {}, {}, region.tensors});
  Terms& terms = merge.terms;
  const auto reduced = [&](Reducer reducer, TermId element) {
    return terms.add({.kind = Term::Kind::Reduce, .operands = {element}, .reducer = reducer});
  };
  const TermId highest = reduced(Reducer::Max, partial(terms, 1));
  const TermId share = terms.apply(Op::Exp, {terms.apply(Op::Sub, {partial(terms, 1), shift_for(terms, highest)})});
  const auto summed = [&](int n) { return reduced(Reducer::Sum, terms.apply(Op::Mul, {partial(terms, n), share})); };
  add_stores(merge, attention, form, summed(0), highest, summed(2));
}

Plan AttentionTail::completed(Plan pass, const Context& context) const {
  if (!merge_) return pass;
  pass.parameters.add("split_kv", chunk.extent, "; split-KV in {0} chunks");
  pass.scratch.assign(region.tensors.end() - kPartialSums, region.tensors.end());
  pass.steps.push_back(best_step(*merge_, context));
  return pass;
}

std::vector<int64_t> chunk_counts(int64_t blocks, int64_t tiles, int64_t wanted_blocks, bool uneven) {
  std::vector<int64_t> counts = {1};
  if (!uneven && 5 * blocks >= 4 * wanted_blocks && blocks <= wanted_blocks) return counts;
  // One wave that is as full as can be, and then several, so that a part-filled last one matters less.
  for (const int64_t waves : {1, 2, 4}) {
    if (waves == 2 && !uneven) continue;
    const int64_t count = std::min(waves * wanted_blocks / blocks, tiles / 2);
    if (count > counts.back()) counts.push_back(count);
  }
  return counts;
}

}  // namespace warpsmith::strategy
