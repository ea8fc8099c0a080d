#include "strategy/products/turned_epilogue.h"

#include <algorithm>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kTurnedColumns = 16;

/// Of a staged column, such that the lanes of a quad write to different banks.
int64_t column_pitch(const Fragments& fragments, DType type) { return fragments.tile.extent * 16 + 16 / size_of(type); }

}  // namespace

int64_t TurnedEpilogue::shared_bytes(const Region& region, const Side& rows, const Fragments& fragments) {
  const Region::Store& store = region.stores[0];
  const DType type = region.tensors[store.tensor].dtype;
  const Axis& densest = rows.axes.back();
  const bool fills_sectors = size_of(type) >= 4 && rows.box.back() >= 8 && divisible(store.offset - densest.index(), 8);
  if (store.offset.factor_of(densest.name) != 1 || fills_sectors) return 0;
  return int64_t{fragments.consumers} * 4 * kTurnedColumns * column_pitch(fragments, type) * size_of(type);
}

TurnedEpilogue::TurnedEpilogue(const Region& region, Fragments& fragments, Side rows, Side columns)
    : region_(region),
      f_(fragments),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      chunk_eights_(f_.add_eights("chunk_eights", kTurnedColumns)) {
  const DType type = region.tensors[region.stores[0].tensor].dtype;
  staging_ = f_.builder.shared("staging", type, shared_bytes(region, rows_, f_) / size_of(type));
}

void TurnedEpilogue::store(const ResultTile& place, const Axis& eights, const Epilogue::Source& source) {
  const auto each_chunk = [&](const Index& chunk) {
    const Index first = chunk * kTurnedColumns;
    Emitter emitter(region_, f_.builder, place.others);
    rows_.place(emitter.placement, place.row_tile, place.first_row + f_.row(f_.tile.index()));
    columns_.place(emitter.placement, place.column_tile, first + f_.column(chunk_eights_));
    emitter.known[source.term] = f_.builder.define(
        "result", schedule::Pick{{}, source.name, {eights.name}, {first / 8 + chunk_eights_.index()}});
    emitter.load_first(region_.stored_terms());
    store_staged(emitter(region_.stores[0].value), place, first);
    for (size_t n = 1; n < region_.stores.size(); ++n) emitter.store(region_.stores[n]);
  };
  const int64_t chunks = columns_.size() / kTurnedColumns;
  f_.builder.loop("chunk", chunks, each_chunk, static_cast<int>(chunks));
}

void TurnedEpilogue::store_staged(const std::string& value, const ResultTile& place, const Index& first_column) {
  Builder& builder = f_.builder;
  const int64_t run = f_.tile.extent * 16;
  const Index first_row = f_.warp.index() * run;
  const auto staged = [&](const Index& row, const Index& column) {
    const Index line = position_in({f_.group, f_.warp}) % (f_.consumers * 4) * kTurnedColumns + column;
    return schedule::Element{staging_.name, line * column_pitch(f_, staging_.dtype) + row};
  };
  const schedule::Element own = staged(f_.row(f_.tile.index()) - first_row, f_.column(chunk_eights_));
  builder.add(schedule::Barrier{true});
  builder.add(schedule::Store{own, value, builder.widest(staging_, own.offset, 1)});
  builder.add(schedule::Barrier{true});
  copy_out(f_, region_, region_.stores[0], run * kTurnedColumns, [&](const Index& element) {
    Placement placement = place.others;
    rows_.place(placement, place.row_tile, place.first_row + first_row + element % run);
    columns_.place(placement, place.column_tile, first_column + element / run);
    return std::pair(placement, staged(element % run, element / run));
  });
}

}  // namespace warpsmith::strategy
