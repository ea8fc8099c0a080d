// Stream-K: the tiles of a last wave that would leave multiprocessors idle are shared out by steps of the depth, so
// that every worker gets as many. A second launch adds each tile's parts in the workers' order, and runs the epilogue.
#pragma once

#include "compiler/strategy/gemm/fragments.h"

namespace warpsmith::strategy {

class StreamK {
 public:
  /// A worker's steps in one of the shared tiles, of which it has at most two.
  struct Segment {
    Index unit;
    Index first_step;
    Index steps;
    Index first_slot;  // of the ring
  };

  /// A unit is the tiles of a cluster's blocks, each of `tile_elements`.
  struct Work {
    int64_t units;
    int64_t steps;
    int64_t workers;
    int64_t cluster;
    int64_t tile_elements;
  };

  /// Nothing unless that shortens the last wave by more than the second launch takes.
  static std::optional<StreamK> of(const Work& work);

  int64_t whole_rounds() const { return work_.units / work_.workers; }
  Index segments(const Index& worker) const;
  Segment segment(const Index& worker, const Index& number, Builder& builder) const;

  /// The tensor of the parts, and the start in it of one of them.
  SizedTensor parts(DType dtype) const;
  Index part_start(const Index& worker, const Index& unit, const Index& rank) const;

  /// The second launch. `locate` gives the point in `region` of a unit's tile for a rank, at a row and a column of it.
  /// The parts are the last of `region`'s tensors, and have the sums side by side.
  Region finishing(const Region& region, const std::vector<TermId>& sums, int64_t rows,
                   const std::function<Placement(const Index& unit, const Index& rank, const Index& row,
                                                 const Index& column)>& locate) const;

 private:
  explicit StreamK(const Work& work)
      : work_(work), shared_(work.units % work.workers), share_(ceil_div(shared_ * work.steps, work.workers)) {}

  int64_t first_shared() const { return work_.units - shared_; }

  Work work_;
  int64_t shared_;  // units
  int64_t share_;   // of their steps, for each worker
};

}  // namespace warpsmith::strategy
