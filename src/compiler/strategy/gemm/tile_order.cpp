#include "compiler/strategy/gemm/tile_order.h"

#include <algorithm>
#include <cmath>

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

TileOrder::TileOrder(Axes batch, const Side& rows, const Side& columns, int64_t sums, int cluster, const Target& target)
    : batch_(std::move(batch)),
      cluster_(cluster),
      row_units_(ceil_div(rows.tiles(), cluster)),
      column_tiles_(columns.tiles()) {
  constexpr int64_t kHighestBand = 128;  // in tiles
  const double ideal = std::sqrt(static_cast<double>(target.multiprocessors * columns.size() * sums) /
                                 static_cast<double>(rows.size())) /
                       cluster;
  const auto miss = [&](int64_t count) {
    return std::abs(std::log(static_cast<double>(count) / ideal)) + (divisible(row_units_, count) ? 0 : 0.5);
  };
  for (int64_t count = 2; count <= std::min<int64_t>(row_units_.range().high, kHighestBand); ++count) {
    if (miss(count) < miss(band_)) band_ = count;
  }
}

ResultTile TileOrder::tile_at(const Index& unit, const Index& rank, Builder* builder) const {
  const auto name = [&](std::string_view wanted, const Index& value) {
    return builder != nullptr ? builder->name(wanted, value) : value;
  };
  const Index place = batch_.empty() ? unit : unit % units(1);
  const Index band = place / (column_tiles_ * band_);
  const Index in_band = place % (column_tiles_ * band_);
  const Index height = divisible(row_units_, band_) ? band_ : max(min(row_units_ - band * band_, band_), 1);
  const auto below = [](const Index& value, const Index& end) { return min(value, end.range().high - 1); };
  ResultTile tile;
  if (!batch_.empty()) tile.others.place(batch_, name("batch", unit / units(1)), 1);
  tile.row_tile = name("row_tile", below(band * band_ + in_band % height, row_units_) * cluster_ + rank);
  tile.column_tile = name("column_tile", below(in_band / height, column_tiles_));
  return tile;
}

std::optional<Index> live_batches(const Region& region, const Axes& batch) {
  if (batch.size() != 1) return std::nullopt;
  const Axes all = region.rows + region.columns;
  for (const Index& condition : conjuncts(region.stores[0].guard)) {
    const Atom* atom = condition.as_atom();
    if (atom == nullptr || atom->kind != Atom::Kind::Negative) continue;
    const Index count = batch[0].index() - atom->operands[0];
    const std::vector<TermId> lookups = lookups_in(count);
    const auto varies = [&](TermId id) { return !axes_used(region, id, all).empty(); };
    const auto has_it = [&](const Region::Store& store) { return both(store.guard, condition) == store.guard; };
    if (!lookups.empty() && !uses_any(count, all) && std::ranges::none_of(lookups, varies) &&
        std::ranges::all_of(region.stores, has_it))
      return max(min(count, batch[0].length()), 0);
  }
  return std::nullopt;
}

}  // namespace warpsmith::strategy
