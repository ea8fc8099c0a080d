#pragma once

#include "compiler/strategy/gemm/side.h"
#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

/// The threads of a kernel with consumer warpgroups and one producer, and how an MMA's result lies in their registers.
struct Fragments : FragmentAxes {
  /// Declares the axes, for warpgroups that each have `tiles` times a wgmma's rows.
  Fragments(Builder& builder, int consumers, int64_t tiles);

  /// An axis for the columns of a result, in eights.
  Axis add_eights(std::string_view name, int64_t columns);
  /// The stages, up to `most`, that fit in shared memory beside `other_bytes`.
  int stages_that_fit(int64_t stage_bytes, int64_t other_bytes, int most) const;
  /// Declares a pipeline that all consumers release, or that one of them does, and gives its name.
  std::string add_pipeline(std::string_view name, int stages, bool one_consumer = false);
  /// A barrier at which two warpgroups in ping-pong hand the tensor cores over.
  schedule::NamedBarrier ping_pong(const Index& number, bool waits) const {
    return {number, 2 * builder.units.warpgroup_threads(), waits};
  }
  schedule::Names axes(const Axis& eights) const;
  schedule::Names row_axes() const;
  /// A value as a wgmma's left operand, in registers.
  schedule::Matrix packed(const std::string& value, std::string_view name = "part") const {
    return {.start = {builder.define(name, schedule::Pack{{}, value, pair.name})}, .in_registers = true};
  }

  /// Among the warpgroup's rows: the warp's first, and the thread's own.
  Index warp_row(const Index& tile_number) const {
    return subpixels == 0 ? tile_number * wgmma_rows + warp.index() * warp_rows
                          : (warp.index() * tile.extent + tile_number) * warp_rows;
  }
  Index row(const Index& tile_number) const {
    const int64_t step = std::max<int64_t>(subpixels, 1);
    return warp_row(tile_number / step * step) + position_in({half, octet}) * step + tile_number % step;
  }
  Index column(const Axis& eights) const { return position_in({eights, quad, pair}); }
  /// The consumer that a thread is in, and its first row if consumers share a tile.
  Index consumer() const { return group.index() % consumers; }
  Index first_row() const { return consumer() * (wgmma_rows * tile.extent); }
  Index lane() const { return position_in({octet, quad}); }
  Index thread_in_group() const { return position_in({warp, octet, quad}); }

  /// The two roles, with registers shared out between them. One thread of the producer runs `produce`, unless it
  /// `gathers`.
  void add_roles(const std::function<void()>& produce, const std::function<void()>& consume,
                 bool frugal_producer = false) const;

  Builder& builder;
  int consumers;
  Axis group, warp, tile;
  int64_t warp_rows = builder.units.fragment.rows();
  int64_t wgmma_rows = builder.units.wgmma_rows();
  /// Rows that come from registers may lie in any order. Unless this is 0, a warp's rows are neighbours, and this many
  /// tiles take them in turn.
  int64_t subpixels = 0;
  int64_t gathered_lines = 0;  // that each of the producer's threads copies, and holds the lookups of
  bool gathers() const { return gathered_lines > 0; }
};

/// The registers of each thread, which setmaxnreg shares out from those of the multiprocessor; 0 to leave them even.
struct RoleRegisters {
  int producer = 0;
  int consumer = 0;
};
RoleRegisters role_registers(int consumers, bool frugal_producer, const Target& target);
/// The same for a producer that needs `wanted`.
RoleRegisters role_registers_beside(int consumers, int wanted, const Target& target);

/// Which of `count` staged elements a lane stores, in the widest vectors that the store allows.
struct CopiedOut {
  Index element;
  schedule::Vector vector;
};
CopiedOut copied_out(const Fragments& fragments, const Region& region, const Region::Store& store, int64_t count,
                     const std::function<Placement(const Index&)>& locate);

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

  /// The point at a row, which counts from `first_row`, and a column.
  Placement at(const Side& rows, const Index& row, const Side& columns, const Index& column) const;
};

}  // namespace warpsmith::strategy
