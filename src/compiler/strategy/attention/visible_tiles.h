#pragma once

#include "compiler/strategy/gemm/side.h"

namespace warpsmith::strategy {

/// Which tiles of keys a tile of queries can see, worked out from the conditions that are linear in the key.
struct VisibleTiles {
  /// `others` has the value of every axis that is neither the key nor one of `queries`.
  VisibleTiles(const std::vector<Index>& conditions, const Axis& key, int64_t keys_per_tile, const Side& queries,
               const Index& query_tile, Bindings others);

  /// Keeps one of `count` equal runs of the tiles. Where there are too few to go round, it is one that is all hidden.
  void keep_chunk(const Index& number, int64_t count, Builder& builder);

  /// Takes in the tiles of `wider`, which has only some of the conditions, if `flag` is 1 and not 0.
  void widen_if(const Index& flag, const VisibleTiles& wider);

  /// Tiles before `begin`, and from `end` on, are hidden from every query. There is at least one between.
  Index begin;
  Index end;
  /// Tiles from `clear_begin` to `clear_end` meet the linear conditions for every query, and are not the last.
  Index clear_begin;
  Index clear_end;
  Index linear = 1;
  Index other = 1;
  Index has_tiles = 1;
  bool has_lower_bound = false;
};

/// Whether a condition is linear in the key, so that it holds for a range of keys.
bool is_bound_on(const Index& condition, const Axis& key);

/// The most batches, dividing `batches`, that keep in L2 the `bytes` that each streams.
int64_t batches_together(const Index& batches, int64_t bytes, const Target& target);

/// Declares a grid in which that many batches run together. Places the batch in `others`, and gives the axis, between
/// those of the batch, that counts its `tiles`.
Axis declare_batches(Builder& builder, const Axes& batch, int64_t bytes, std::string_view name, const Index& tiles,
                     Placement& others);

/// An axis in whole instructions of a 16-bit MMA's depth.
inline int64_t padded(const Axis& axis, const Target& target) {
  return round_up(axis.extent, target.tensor_units().depth_bytes / 2);
}

}  // namespace warpsmith::strategy
