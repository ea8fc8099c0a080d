#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

class Builder;
class Emitter;

/// Of a thread's elements times the region's terms, which bounds the size of the code.
constexpr int64_t kMostUnrolledTerms = 4096;
/// The usual numbers of threads.
constexpr int64_t kSmallBlock = 128;
constexpr int64_t kLargeBlock = 256;

/// How a region's points are dealt out to blocks, threads and registers. Along the rows, and along the columns, a
/// thread has `unroll` vectors of `vector` neighbours, with the other threads' vectors between them.
struct Tiling {
  Axes rows;  // the order in which they are walked
  int64_t row_threads = 1;
  int64_t row_vector = 1;
  int64_t row_unroll = 1;

  /// A row axis that is tiled on its own, for operands that are dense along it or that ignore it.
  Axis side;
  int64_t side_threads = 1;
  int64_t side_vector = 1;
  bool stage_side = false;  // what is dense along it is read in whole lines, by way of shared memory

  Axes columns;
  int64_t column_threads = 1;
  int64_t column_vector = 1;
  int64_t column_unroll = 1;  // columns that these don't cover are walked by a loop
  int cluster = 1;            // blocks that share a row
  bool columns_fastest = false;
  bool hold_in_shared = false;  // a looping thread keeps what it will read again in shared memory
  int loop_unroll = 1;
  bool loads_ahead = false;  // what follows the reductions is loaded before them, where no other block hides the wait

  /// What a row's threads do together before they walk its columns. It tells `row` of the terms that it has made.
  std::function<void(Builder&, Emitter& row, const Axis& row_thread, const Axis& column_thread)> prologue;

  /// Makes one of `rows` the side axis.
  void set_side(const Axis& axis);
};

/// One thread, with rows and columns in the order in which the largest accesses have them.
Tiling in_memory_order(const Region& region);

/// The kernel that walks the columns once for each level of reduction, and once more for what follows the last.
Plan tiled_plan(const Region& region, const Tiling& tiling, const Context& context);

/// The same work for the row at a row-major `position`, by one thread of a kernel that is being built.
void add_row(const Region& region, const Index& position, Builder& builder);

}  // namespace warpsmith::strategy
