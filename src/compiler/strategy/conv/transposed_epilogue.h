#pragma once

#include "compiler/strategy/gemm/epilogue.h"

namespace warpsmith::strategy {

/// An epilogue for a result that is dense along its rows, of which a warp has a run. It goes through shared memory some
/// columns at a time, so that a warp stores that run in one piece. With `long_runs`, the warps pool theirs, and each
/// stores some columns of the warpgroup's.
class TransposedEpilogue {
 public:
  /// 0 if the result is not of that kind, or fills whole sectors straight from the registers.
  static int64_t shared_bytes(const Region& region, const Side& rows, const Fragments& fragments, bool long_runs);

  TransposedEpilogue(const Region& region, Fragments& fragments, Side rows, Side columns, bool long_runs);

  void store(const ResultTile& place, const Axis& eights, const Epilogue::Source& source);

 private:
  void store_staged(const std::string& value, const ResultTile& place, const Index& first_column);
  void meet();
  Index from_a_sector(const Index& row, const std::function<Placement(const Index&)>& placement_of) const;

  const Region& region_;
  Fragments& f_;
  Side rows_;
  Side columns_;
  bool long_runs_;
  Axis chunk_eights_;
  schedule::Array staging_;
};

}  // namespace warpsmith::strategy
