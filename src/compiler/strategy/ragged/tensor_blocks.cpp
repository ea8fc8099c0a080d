// Only blocks that are full go to the tensor cores: a stored zero times an infinity would make a NaN of nothing.
#include <algorithm>

#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::strategy::ragged {
namespace {

using namespace schedule;

/// The dense factor of a form's one sum, whose other factor is the entry's value.
std::optional<TermId> dense_factor(const Form& form, int values, int columns) {
  const Terms& terms = form.region.terms;
  if (form.folds.size() != 1 || form.folds_channels || volume(form.channels) % 8 != 0) return std::nullopt;
  const Term& sum = terms[form.folds[0]];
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
  return dense_factor(form, values, columns).has_value() && std::ranges::none_of(form.region.stores, of_entries);
}

// A thread's channels are neighbours, one from each tile of the MMA, so that it reads and writes them as a vector.
Plan::Step tensor_blocks_step(const Setting& setting) {
  const Form& form = setting.form;
  const Layout& layout = setting.layout;
  const Mapping& mapping = setting.mapping;
  const Terms& terms = form.region.terms;
  const Layout::Packed& columns = layout.packed[0];
  const Layout::Packed& values = layout.packed[1];
  Builder builder(form.region.tensors);
  Kernel& kernel = builder.kernel;
  kernel.approximate = setting.approximate;
  const Axis block = builder.axis(kernel.grid, "block", layout.blocks());
  const Axis part = builder.axis(kernel.grid, "feature_block", mapping.feature_blocks(form));
  const Axis warp = builder.axis(kernel.threads, "warp", mapping.warps);
  const Axis octet = builder.axis(kernel.threads, "octet", 8);
  const Axis quad = builder.axis(kernel.threads, "quad", 4);
  const Axis tile = builder.axis(kernel.registers, "v", mapping.vector);
  const Axis half = builder.axis(kernel.registers, "half", 2);
  const Axis pair = builder.axis(kernel.registers, "pair", 2);
  const Axis run = builder.axis(kernel.registers, "k", 4);

  const auto at_channel = [&](const Index& column) {
    Emitter emitter(form.region, builder, {});
    const Index vector = part.index() * 8 + column;
    emitter.placement.place(form.channels, vector * tile.extent + tile.index(),
                            less(vector, volume(form.channels) / tile.extent));
    return emitter;
  };
  const Index line = position_in({block, warp});
  const int64_t count = layout.tables[columns.table].numel();
  const Index first = table_number(builder, setting, layout.starts, line, count + 1);
  const Index end = table_number(builder, setting, layout.starts, line + 1, count + 1);
  State sum{builder.fresh("sum"), Reducer::Sum, DType::F32, {tile.name, half.name, pair.name}};
  std::erase(sum.axes, "");
  builder.add(sum);
  const auto multiply = [&](const Index& step) {
    const Index place = (first + step) * (kTensorBlock * kTensorBlock) + position_in({half, octet, quad, run});
    const Load left{{}, {builder.parameter(setting.own_tensors + values.table).name, place}, {run.name, 4}};
    const std::string left_name = builder.define("block", left);
    Emitter emitter = at_channel(octet.index());
    const Index column = table_number(builder, setting, columns.table, first + step, columns.bound) * kTensorBlock +
                         position_in({quad, run});
    give_indices(builder, form, emitter, columns.tensor, column);
    builder.add(
        WarpMma{sum.name, left_name, emitter(dense_factor(form, values.tensor, columns.tensor).value()), run.name});
  };
  builder.loop("step", max(end - first, 0), multiply, static_cast<int>(mapping.unroll));

  Emitter row = at_channel(position_in({quad, pair}));
  row.placement.place({form.row}, line * kTensorBlock + position_in({half, octet}));
  row.known[form.folds[0]] = row.field(terms[form.folds[0]], sum.name);
  for (const Region::Store& store : form.region.stores) row.store(store);
  return builder.finish("block_product");
}

}  // namespace warpsmith::strategy::ragged
