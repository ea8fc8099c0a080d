#include "compiler/strategy/conv/transposed_epilogue.h"

#include <algorithm>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kTransposedColumns = 16;
constexpr int64_t kShortestRotatedRun = 128;
constexpr int kFirstBarrier = 2;  // after those of ping-pong

/// Of a staged column, such that the lanes of a quad write to different banks.
int64_t column_pitch(int64_t run, DType type, const Builder& builder) { return run + builder.vector_of(type); }

}  // namespace

int64_t TransposedEpilogue::shared_bytes(const Region& region, const Side& rows, const Fragments& fragments,
                                         bool long_runs) {
  const Region::Store& store = region.stores[0];
  const DType type = region.tensors[store.tensor].dtype;
  const Axis& densest = rows.axes.back();
  const int64_t lanes = fragments.octet.extent;  // that store neighbours
  const bool fills_sectors = lanes * size_of(type) >= fragments.builder.target.memories().sector_bytes &&
                             rows.box.back() >= lanes && divisible(store.offset - densest.index(), lanes);
  if (store.offset.factor_of(densest.name) != 1 || !store.lookups().empty() || (fills_sectors && !long_runs)) return 0;
  const int64_t pitch = column_pitch(fragments.tile.extent * fragments.warp_rows, type, fragments.builder);
  return fragments.consumers * fragments.warp.extent * kTransposedColumns * pitch * size_of(type);
}

TransposedEpilogue::TransposedEpilogue(const Region& region, Fragments& fragments, Side rows, Side columns,
                                       bool long_runs)
    : region_(region),
      f_(fragments),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      long_runs_(long_runs),
      chunk_eights_(f_.add_eights("chunk_eights", kTransposedColumns)) {
  const DType type = region.tensors[region.stores[0].tensor].dtype;
  staging_ = f_.builder.shared("staging", type, shared_bytes(region, rows_, f_, long_runs) / size_of(type));
}

void TransposedEpilogue::store(const ResultTile& place, const Axis& eights, const Epilogue::Source& source) {
  const auto each_chunk = [&](const Index& chunk) {
    const Index first = chunk * kTransposedColumns;
    Emitter emitter(region_, f_.builder,
                    place.at(rows_, f_.row(f_.tile.index()), columns_, first + f_.column(chunk_eights_)));
    const Index eight = first / f_.builder.units.fragment.columns() + chunk_eights_.index();
    emitter.known[source.term] = f_.builder.define("result", schedule::Pick{{}, source.name, {eights.name}, {eight}});
    emitter.load_first(region_.stored_terms());
    store_staged(emitter(region_.stores[0].value), place, first);
    for (size_t n = 1; n < region_.stores.size(); ++n) emitter.store(region_.stores[n]);
  };
  const int64_t chunks = columns_.size() / kTransposedColumns;
  f_.builder.loop("chunk", chunks, each_chunk, static_cast<int>(chunks));
}

void TransposedEpilogue::store_staged(const std::string& value, const ResultTile& place, const Index& first_column) {
  Builder& builder = f_.builder;
  const int64_t warps = long_runs_ ? f_.warp.extent : 1;  // that pool their rows
  const int64_t run = f_.tile.extent * f_.warp_rows * warps;
  const int64_t own_columns = kTransposedColumns / warps;
  const Index first_row = f_.warp.index() / warps * run;
  const auto staged = [&](const Index& row, const Index& column) {
    const Index line =
        position_in({f_.group, f_.warp}) % (f_.consumers * f_.warp.extent) / warps * kTransposedColumns + column;
    return schedule::Element{staging_.name, line * column_pitch(run, staging_.dtype, builder) + row};
  };
  const schedule::Element own = staged(f_.row(f_.tile.index()) - first_row, f_.column(chunk_eights_));
  meet();
  builder.add(schedule::Store{own, value, builder.widest(staging_, own.offset, 1)});
  meet();
  copy_out(f_, region_, region_.stores[0], run * own_columns, [&](const Index& element) {
    const Index column = f_.warp.index() % warps * own_columns + element / run;
    const auto placement_of = [&](const Index& row) {
      return place.at(rows_, first_row + row, columns_, first_column + column);
    };
    const Index row = from_a_sector(element % run, placement_of);
    return std::pair(placement_of(row), staged(row, column));
  });
}

void TransposedEpilogue::meet() {
  if (!long_runs_) return f_.builder.add(schedule::Barrier{true});
  f_.builder.add(
      schedule::NamedBarrier{f_.consumer() + kFirstBarrier, f_.builder.units.warpgroup_threads(), /*waits=*/true});
}

/// A store that fills part of a sector costs as much as several whole ones. A run that takes several stores is
/// therefore rotated, so that they meet where sectors do.
Index TransposedEpilogue::from_a_sector(const Index& row,
                                        const std::function<Placement(const Index&)>& placement_of) const {
  const size_t last = rows_.box.size() - 1;
  const int64_t length =
      std::min(rows_.box[last] * (f_.subpixels > 1 ? rows_.box[last - 1] : 1), f_.tile.extent * f_.wgmma_rows);
  if (!long_runs_ || length < kShortestRotatedRun) return row;
  const Index first = row / length * length;
  const Index start = Emitter(region_, f_.builder, placement_of(first))(region_.stores[0].offset);
  return first +
         (row + length - start % (f_.builder.target.memories().sector_bytes / size_of(staging_.dtype))) % length;
}

}  // namespace warpsmith::strategy
