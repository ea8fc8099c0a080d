#pragma once

#include "strategy/products/epilogue.h"

namespace warpsmith::strategy {

/// An epilogue for a result that is dense along its rows, of which a warp has a run. It goes through shared memory some
/// columns at a time, so that a warp stores that run in one piece.
class TurnedEpilogue {
 public:
  /// 0 if the result is not of that kind, or fills whole sectors straight from the registers.
  static int64_t shared_bytes(const Region& region, const Side& rows, const Fragments& fragments);

  TurnedEpilogue(const Region& region, Fragments& fragments, Side rows, Side columns);

  void store(const ResultTile& place, const Axis& eights, const Epilogue::Source& source);

 private:
  void store_staged(const std::string& value, const ResultTile& place, const Index& first_column);

  const Region& region_;
  Fragments& f_;
  Side rows_;
  Side columns_;
  Axis chunk_eights_;
  schedule::Array staging_;
};

}  // namespace warpsmith::strategy
