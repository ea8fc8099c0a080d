#pragma once

#include "compiler/strategy/gemm/side.h"
#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

/// The threads of a kernel with consumer warpgroups and one producer, and how an MMA's result lies in their registers.
struct Fragments {
  /// Declares the axes, for warpgroups that each have `tiles` times 64 rows.
  Fragments(Builder& builder, int consumers, int64_t tiles);

  /// An axis for the columns of a result, in eights.
  Axis add_eights(std::string_view name, int64_t columns);
  /// Declares a pipeline that every consumer warp releases, and gives its name.
  std::string add_pipeline(std::string_view name, int stages);
  schedule::Names axes(const Axis& eights) const;
  schedule::Names row_axes() const;

  /// Among the warpgroup's rows: the first of the warp's 16, and the thread's own.
  Index warp_row(const Index& tile_number) const {
    return phases == 0 ? tile_number * 64 + warp.index() * 16 : (warp.index() * tile.extent + tile_number) * 16;
  }
  Index row(const Index& tile_number) const {
    const int64_t step = std::max<int64_t>(phases, 1);
    return warp_row(tile_number / step * step) + position_in({half, octet}) * step + tile_number % step;
  }
  Index column(const Axis& eights) const { return position_in({eights, quad, pair}); }
  Index lane() const { return position_in({octet, quad}); }

  /// The two roles, with registers shared out between them. One thread of the producer runs `produce`.
  void add_roles(const std::function<void()>& produce, const std::function<void()>& consume,
                 bool frugal_producer = false) const;

  Builder& builder;
  int consumers;
  Axis group, warp, octet, quad;
  Axis tile, half, pair;
  /// Rows that come from registers may lie in any order. Unless this is 0, a warp's rows are neighbours, and this many
  /// tiles take them in turn.
  int64_t phases = 0;
};

/// How many batches run together: a divisor of `batches`, few enough that the `bytes` that each streams stay in L2.
int64_t batches_together(const Index& batches, int64_t bytes, const Target& target);

/// A warp's lanes read `count` staged elements back as neighbours, and store them. `locate` gives an element's point in
/// the region and its place in shared memory.
void copy_out(const Fragments& fragments, const Region& region, const Region::Store& store, int64_t count,
              const std::function<std::pair<Placement, schedule::Element>(const Index&)>& locate);

/// Where a warpgroup's part of a result lies.
struct ResultTile {
  Placement others;  // of the axes that are on neither side
  Index row_tile;
  Index first_row;
  Index column_tile;
};

}  // namespace warpsmith::strategy
