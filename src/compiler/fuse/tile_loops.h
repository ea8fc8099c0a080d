// Tile loops: loops whose steps are GEMMs, sums and elementwise work, and in which each row of the state needs
// nothing from the others. Such a loop is one region, with TileSteps, and its state never leaves the registers.
// One with a GEMM must be `finite`, since an infinity that is cut into pieces becomes NaN.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "compiler/fuse/fuse.h"
#include "ir/loop.h"

namespace warpsmith {

/// `graph` with each `finite` loop cut down to what needs its state. Results that it can't make row by row follow it,
/// for all steps at once. If it can then be a tile loop, its GEMMs' right operands become pieces of bf16.
Graph with_tile_loops(const Graph& graph, const Target& target);

/// `graph` with each loop of f32 GEMMs made `finite`, if it can then be a tile loop and its results need no more bits
/// than that gives. A rare branch takes the loop as it was if they are not finite. Short Python loops are rolled for
/// it. Nothing if there is none.
std::optional<Graph> with_gemm_loops_finite(const Graph& graph, const Target& target);

/// What a loop's body allows, whatever the types of its operands.
struct TileShape {
  std::vector<bool> by_rows;  // for each result, whether it is made from the state row by row
  std::set<int> rights;       // the operands that are the right ones of those results' GEMMs
  bool fits_wgmma = false;    // whether shared memory holds what one step slices
  bool fits_threads = false;  // whether a thread can take a row through all the steps, written out
};

/// Nothing unless the state is made row by row.
std::optional<TileShape> tile_shape(const Loop& loop, const Target& target);

bool is_tile_loop(const Loop& loop, const Target* target);

/// Where an operand of a loop lies: in a tensor, at an offset in its own coordinates, or else it is made by `maker`.
struct TileSource {
  int tensor = -1;
  Index offset;
  Node maker;  // with no tensor, a constant, or an iota with the offset as its value. A first state's may be narrower
};

/// Whether TMA can bring the slices of `operand` from that offset.
bool lies_in_tiles(const Node& operand, const Index& offset, const Target& target);

/// `results` has a dense tensor for each field that is wanted.
Region tile_region(const Loop& loop, const std::vector<TileSource>& sources, const std::map<int, int>& results);

/// Where a result of a tile loop is only converted, scaled or rearranged, the loop stores that instead.
void store_maps_from_tile_loops(Fusion& fusion);

}  // namespace warpsmith
