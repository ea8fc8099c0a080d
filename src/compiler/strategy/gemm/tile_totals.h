#pragma once

#include "compiler/strategy/gemm/fragments.h"
#include "compiler/strategy/reduce/partials.h"

namespace warpsmith::strategy {

/// Whether a GEMM's totals are worth the launch that merges them, and some tiling can make them.
bool suits_tile_totals(const Region& region, const Context& context);

/// Best first: the plans whose tiles make the totals, and those that reduce what the GEMM stored.
Plans plans_with_tile_totals(const Region& region, const Context& context);

/// A GEMM's totals, one for each column of its result. Each thread reduces its own rows in the epilogue, and each warp
/// stores the partial states of its threads.
class TileTotals {
 public:
  /// `groups` is the number of warpgroups that call `store`, in all. `chunk` counts columns in eights.
  TileTotals(const Region& region, Fragments& fragments, Side columns, Axis chunk, int64_t groups,
             std::vector<SizedTensor>& tensors);

  /// The registers that a thread's states take.
  int64_t words() const;
  /// Declares the states, with nothing in them.
  void start();
  /// `emitter` is at a row tile's part of the chunk `number`.
  void take(Emitter& emitter, int64_t number);
  void store(const Index& group, const Index& column_tile);
  const Partials& partials() const { return partials_; }

 private:
  Fragments& f_;
  Side columns_;
  Axis chunk_;
  Partials partials_;
  const Terms& terms_;
  std::vector<schedule::Names> states_;  // for each chunk and reduction
};

}  // namespace warpsmith::strategy
