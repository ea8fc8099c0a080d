#include "compiler/strategy/gemm/reducing_epilogue.h"

namespace warpsmith::strategy {

using namespace schedule;

void reduce_and_store(const Region& region, Fragments& f, const Side& rows, const Side& columns, const ResultTile& tile,
                      const Axis& tile_eights, const std::vector<Epilogue::Source>& sources) {
  Builder& builder = f.builder;
  const int64_t length = volume(region.columns);
  const bool is_whole = sources.size() == 1 && length == columns.size();
  const Axis run = builder.axis(builder.kernel.registers, "run", columns.size() / length);
  const Axis eights = is_whole ? tile_eights : f.add_eights("reduced_eights", length);
  Names state_axes = f.row_axes();
  if (run.extent > 1) state_axes.push_back(run.name);
  Emitter row(region, builder, tile.others);
  rows.place(row.placement, tile.row_tile, tile.first_row + f.row(f.tile.index()));
  row.placement.place({region.rows[0]}, tile.column_tile * run.extent + run.index());
  Emitter element = row;
  element.placement.place(region.columns, f.column(eights));
  for (const Epilogue::Source& source : sources) {
    const Index first = (run.index() * length + source.first) / builder.units.fragment.columns();
    element.known[source.term] =
        is_whole ? source.name
                 : builder.define("result", Pick{{}, source.name, {tile_eights.name}, {first + eights.index()}});
  }
  States states{region.terms};
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (!term.reduces_columns()) continue;
    if (states.find(id) == nullptr) {
      const std::string& state = states.all.emplace_back(id, row.add_state(term, state_axes)).second;
      element.accumulate(term, state, {eights, f.pair});
      builder.add(Combine{state, f.quad.name});
    }
    row.known[id] = row.field(term, *states.find(id));
  }
  row.store_all(less(f.quad.index(), 1));
}

}  // namespace warpsmith::strategy
