#pragma once

#include "compiler/strategy/gemm/fragments.h"

namespace warpsmith::strategy {

/// The order in which a persistent GEMM takes its units, each of which is a tile for every block of a cluster.
/// Tiles that run at the same time form a block that is about square, so they share what they read in L2. The rows
/// are cut into bands of that height, of which the last may be lower.
class TileOrder {
 public:
  TileOrder(Axes batch, const Side& rows, const Side& columns, int64_t sums, int cluster, const Target& target);

  Index units() const { return units(length_of(batch_)); }
  Index units(const Index& batches) const { return batches * row_units_ * column_tiles_; }
  /// With a builder, its coordinates are given names.
  ResultTile tile_at(const Index& unit, const Index& rank, Builder* builder = nullptr) const;

 private:
  Axes batch_;
  int cluster_;
  Index row_units_;
  Index column_tiles_;
  int64_t band_ = 1;
};

/// How much of a GEMM's batch is stored, where that is known only at run time.
std::optional<Index> live_batches(const Region& region, const Axes& batch);

}  // namespace warpsmith::strategy
