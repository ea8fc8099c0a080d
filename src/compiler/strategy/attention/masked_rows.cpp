#include "compiler/strategy/attention/masked_rows.h"

#include "compiler/fuse/masks.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/live_tiles.h"

namespace warpsmith::strategy {

MaskedRows::MaskedRows(TmaOperands& operands, const ChainForm& form, const Context& context)
    : tensor_(static_cast<int>(operands.with_scratch.tensors.size())),
      batch_(axes_used(operands.with_scratch, form.shift, form.batch)) {
  Region& region = operands.with_scratch;
  spec_ = region.tensors.emplace_back("masked_rows", DType::I32, length_of(batch_));
  Region find{batch_, axes_used(region, form.shift, form.rows + region.columns), {}, {}, region.tensors, region.sizes};
  Terms& terms = find.terms;
  const TermId shift = terms.apply(Op::Cast, {TermCopier(region.terms, terms, {})(form.shift)}, DType::F32);
  // Any higher shift leaves a masked key the gap below it.
  const TermId is_masked = terms.apply(Op::Less, {shift, terms.constant(DType::F32, {kMaskGap - kMaskingSize})});
  const TermId any = terms.add({.kind = Term::Kind::Reduce,
                                .dtype = DType::I32,
                                .operands = {terms.apply(Op::Cast, {is_masked}, DType::I32)},
                                .reducer = Reducer::Max});
  find.stores = {{tensor_, position_in(batch_), any}};
  find_ = best_step(find, context);
}

Index MaskedRows::any_in(const Bindings& batch, Builder& builder) const {
  return looked_up_word(builder, "has_masked_row", tensor_, position_in(batch_).substitute(batch), 2);
}

Plan MaskedRows::ahead_of(Plan main) const {
  main.parameters.flag("masked_rows", "; a search for wholly masked rows first");
  main.steps.insert(main.steps.begin(), find_);
  main.scratch.push_back(spec_);
  return main;
}

}  // namespace warpsmith::strategy
