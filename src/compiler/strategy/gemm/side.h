#pragma once

#include "compiler/strategy/emitter.h"
#include "ir/support/text.h"

namespace warpsmith::strategy {

/// The rows or the columns of a GEMM, cut into boxes. Elements are numbered within a box with the last axis fastest.
struct Side {
  Axes axes;
  Extents box;

  /// What a box costs beyond its elements.
  struct Overheads {
    double run;  // in elements, for each of its runs along the last axis
    /// More such runs that are loaded with it. A box that has any is one plane, of runs that are whole eights.
    int64_t halo;
    int64_t longest_run;  // 0 for any
  };

  /// The box of `size` elements that wastes the least. One that spans several axes has a power of two along each.
  static Side cover(Axes axes, int64_t size, Overheads overheads = {});

  int64_t size() const { return product(box); }
  Index tiles() const;
  /// Such as "4x32".
  std::string box_text() const { return join(box, "x"); }
  /// Whether the box is one plane, of runs that are whole eights, so that an MMA can start at any of them.
  bool takes_halo() const { return box.back() % 8 == 0 && box.back() * box[box.size() - 2] == size(); }
  /// The box with more runs below it. It says nothing of where tiles lie.
  Side with_halo(int64_t halo) const;
  /// Each axis at an element of a tile. A tile past the last lies outside the first axis.
  Bindings at(const Index& tile, const Index& element) const;
  void place(Placement& placement, const Index& tile, const Index& element) const;
  /// The box of a run of `count` elements that starts at a multiple of `count`.
  Side part(int64_t count) const;
  /// The box's extent along the axis that `coordinate` uses, and that axis's factor there; 1 and 1 if it uses none.
  std::pair<int64_t, int64_t> reach(const Index& coordinate) const;
};

}  // namespace warpsmith::strategy
