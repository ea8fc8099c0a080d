#include "compiler/strategy/conv/transposed_epilogue.h"

#include <algorithm>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kTurnedColumns = 16;
constexpr int64_t kShortestRotatedRun = 128;
constexpr int kFirstTurn = 2;  // after those at which warpgroups take turns

/// Of a staged column, such that the lanes of a quad write to different banks.
int64_t column_pitch(int64_t run, DType type) { return run + 16 / size_of(type); }

}  // namespace

int64_t TurnedEpilogue::shared_bytes(const Region& region, const Side& rows, const Fragments& fragments,
                                     bool long_runs) {
  const Region::Store& store = region.stores[0];
  const DType type = region.tensors[store.tensor].dtype;
  const Axis& densest = rows.axes.back();
  const bool fills_sectors = size_of(type) >= 4 && rows.box.back() >= 8 && divisible(store.offset - densest.index(), 8);
  if (store.offset.factor_of(densest.name) != 1 || (fills_sectors && !long_runs)) return 0;
  return int64_t{fragments.consumers} * 4 * kTurnedColumns * column_pitch(fragments.tile.extent * 16, type) *
         size_of(type);
}

TurnedEpilogue::TurnedEpilogue(const Region& region, Fragments& fragments, Side rows, Side columns, bool long_runs)
    : region_(region),
      f_(fragments),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      long_runs_(long_runs),
      chunk_eights_(f_.add_eights("chunk_eights", kTurnedColumns)) {
  const DType type = region.tensors[region.stores[0].tensor].dtype;
  staging_ = f_.builder.shared("staging", type, shared_bytes(region, rows_, f_, long_runs) / size_of(type));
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
  const int64_t warps = long_runs_ ? f_.warp.extent : 1;  // that pool their rows
  const int64_t run = f_.tile.extent * 16 * warps;
  const int64_t own_columns = kTurnedColumns / warps;
  const Index first_row = f_.warp.index() / warps * run;
  const auto staged = [&](const Index& row, const Index& column) {
    const Index line = position_in({f_.group, f_.warp}) % (f_.consumers * 4) / warps * kTurnedColumns + column;
    return schedule::Element{staging_.name, line * column_pitch(run, staging_.dtype) + row};
  };
  const schedule::Element own = staged(f_.row(f_.tile.index()) - first_row, f_.column(chunk_eights_));
  meet();
  builder.add(schedule::Store{own, value, builder.widest(staging_, own.offset, 1)});
  meet();
  copy_out(f_, region_, region_.stores[0], run * own_columns, [&](const Index& element) {
    const Index column = f_.warp.index() % warps * own_columns + element / run;
    const auto placement_of = [&](const Index& row) {
      Placement placement = place.others;
      rows_.place(placement, place.row_tile, place.first_row + first_row + row);
      columns_.place(placement, place.column_tile, first_column + column);
      return placement;
    };
    const Index row = from_a_sector(element % run, placement_of);
    return std::pair(placement_of(row), staged(row, column));
  });
}

void TurnedEpilogue::meet() {
  if (!long_runs_) return f_.builder.add(schedule::Barrier{true});
  f_.builder.add(schedule::NamedBarrier{f_.group.index() % f_.consumers + kFirstTurn, 128, true});
}

/// A store that fills part of a sector costs as much as several whole ones. A run that takes several stores is
/// therefore rotated, so that they meet where sectors do.
Index TurnedEpilogue::from_a_sector(const Index& row,
                                    const std::function<Placement(const Index&)>& placement_of) const {
  const size_t last = rows_.box.size() - 1;
  const int64_t length = std::min(rows_.box[last] * (f_.phases > 1 ? rows_.box[last - 1] : 1), f_.tile.extent * 64);
  if (!long_runs_ || length < kShortestRotatedRun) return row;
  const Index first = row / length * length;
  const Index start = Emitter(region_, f_.builder, placement_of(first))(region_.stores[0].offset);
  return first + (row + length - start % (32 / size_of(staging_.dtype))) % length;
}

}  // namespace warpsmith::strategy
