// Only blocks that are full go to the tensor cores: a stored zero times an infinity would make a NaN of nothing.
#include <algorithm>

#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::strategy::ragged {
namespace {

using namespace schedule;

/// The dense operand of a form's one sum, whose other operand is the entry's value.
std::optional<TermId> dense_operand(const Form& form, int values, int columns) {
  const Terms& terms = form.region.terms;
  if (form.reductions.size() != 1 || form.reduces_channels || volume(form.channels) % 8 != 0) return std::nullopt;
  const Term& sum = terms[form.reductions[0]];
  const Term& product = terms[sum.operands[0]];
  if (sum.reducer != Reducer::Sum || sum.dtype != DType::F32 || !sum.guard.is(1) || product.kind != Term::Kind::Apply ||
      product.op != Op::Mul)
    return std::nullopt;
  const TermId value = before_widening(terms, product.operands[0]);
  const TermId dense = before_widening(terms, product.operands[1]);
  const auto is_of_column = [&](TermId id) {
    return terms[id].own.empty() && (form.loads_entry(id) ? terms[id].tensor == columns
                                                          : !uses_any(terms[id].index, {form.row, form.entry}) &&
                                                                !uses_any(terms[id].guard, {form.row, form.entry}));
  };
  const bool suits = form.loads_entry(value) && terms[value].tensor == values && is_half(terms[value].dtype) &&
                     terms[dense].dtype == terms[value].dtype &&
                     std::ranges::all_of(terms.needed_by({dense}), is_of_column);
  return suits ? std::optional(dense) : std::nullopt;
}

}  // namespace

bool suits_tensor_blocks(const Form& form, int values, int columns) {
  const auto of_entries = [&](const Region::Store& store) { return form.region.per_column(store); };
  return dense_operand(form, values, columns).has_value() && std::ranges::none_of(form.region.stores, of_entries);
}

// A thread's channels are neighbours, one from each tile of the MMA, so that it reads and writes them as a vector.
Plan::Step tensor_blocks_step(const Setting& setting) {
  const Form& form = setting.form;
  const Layout& layout = setting.layout;
  const Mapping& mapping = setting.mapping;
  const Terms& terms = form.region.terms;
  const Layout::Packed& columns = layout.packed[0];
  const Layout::Packed& values = layout.packed[1];
  Builder builder(form.region.tensors, setting.context);
  Kernel& kernel = builder.kernel;
  const Axis block = builder.axis(kernel.grid, "block", layout.blocks());
  const Axis part = builder.axis(kernel.grid, "feature_block", mapping.feature_blocks(form));
  const Axis warp = builder.axis(kernel.threads, "warp", mapping.warps);
  const Axis tile = builder.axis(kernel.registers, "v", mapping.vector);
  const FragmentAxes f = builder.fragment_axes();
  const Axis run = builder.axis(kernel.registers, "k", kTensorBlock / f.quad.extent);

  const auto at_channel = [&](const Index& column) {
    Emitter emitter(form.region, builder, {});
    const Index vector = part.index() * builder.units.fragment.columns() + column;
    emitter.placement.place(form.channels, vector * tile.extent + tile.index(),
                            less(vector, volume(form.channels) / tile.extent));
    return emitter;
  };
  const Index line = position_in({block, warp});
  const int64_t count = layout.tables[columns.table].numel();
  const Index first = table_number(builder, setting, layout.starts, line, count + 1);
  const Index end = table_number(builder, setting, layout.starts, line + 1, count + 1);
  const std::string sum = builder.state("sum", Reducer::Sum, DType::F32, {tile.name, f.half.name, f.pair.name});
  const auto multiply = [&](const Index& step) {
    const Index place = (first + step) * (kTensorBlock * kTensorBlock) + position_in({f.half, f.octet, f.quad, run});
    const Load left{{},
                    {builder.parameter(setting.own_tensors + values.table).name, place},
                    {run.name, static_cast<int>(run.extent)}};
    const std::string left_name = builder.define("block", left);
    Emitter emitter = at_channel(f.octet.index());
    const Index column = table_number(builder, setting, columns.table, first + step, columns.bound) * kTensorBlock +
                         position_in({f.quad, run});
    give_indices(builder, form, emitter, columns.tensor, column);
    builder.add(WarpMma{sum, left_name, emitter(dense_operand(form, values.tensor, columns.tensor).value()), run.name});
  };
  builder.loop("step", max(end - first, 0), multiply, static_cast<int>(mapping.unroll));

  Emitter row = at_channel(position_in({f.quad, f.pair}));
  row.placement.place({form.row}, line * kTensorBlock + position_in({f.half, f.octet}));
  row.known[form.reductions[0]] = row.field(terms[form.reductions[0]], sum);
  row.store_all();
  return builder.finish("block_gemm");
}

}  // namespace warpsmith::strategy::ragged
