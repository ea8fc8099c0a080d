#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::strategy::ragged {

Index table_number(Builder& builder, const Setting& setting, int table, const Index& offset, int64_t bound) {
  const std::string array = builder.parameter(setting.own_tensors + table).name;
  const std::string value = builder.define(array + "_in", schedule::Load{{}, {array, offset}});
  return Index::axis(builder.define(array + "_here", schedule::Lookup{{}, value, bound, 1, true}), bound);
}

void give_elements(const Form& form, Emitter& emitter, int tensor, const std::string& value) {
  for (const TermId id : form.live()) {
    if (form.loads_entry(id) && form.region.terms[id].tensor == tensor) emitter.known[id] = value;
  }
}

void give_indices(Builder& builder, const Form& form, Emitter& emitter, int tensor, const Index& index) {
  const std::string value = builder.define("index", schedule::Iota{{}, DType::I32, index});
  give_elements(form, emitter, tensor, value);
  for (const TermId id : form.lookups_of(tensor))
    emitter.known[id] = builder.define("column", schedule::Lookup{{}, value, form.region.terms[id].bound, 1, true});
}

void store_results(const Setting& setting, const Bin& bin, const Index& block, Emitter& row,
                   const std::function<void(const Region::Store&)>& store) {
  const Region& region = setting.form.region;
  if (!bin.cut) {
    for (const Region::Store& each : region.stores) {
      if (!region.per_column(each)) store(each);
    }
    return;
  }
  const Axis piece{"piece", bin.blocks};
  row.placement.values[piece.name] = block;
  for (const auto& [reduction, tensor] : setting.partials)
    store({tensor, position_in(Axes{piece} + setting.form.features()), reduction});
}

}  // namespace warpsmith::strategy::ragged
