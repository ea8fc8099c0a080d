#pragma once

#include "compiler/strategy/attention/attention_tail.h"
#include "compiler/strategy/attention/live_tiles.h"
#include "compiler/strategy/attention/online_softmax.h"
#include "compiler/strategy/attention/visible_tiles.h"
#include "compiler/strategy/gemm/fragments.h"

namespace warpsmith::strategy {

/// The tiles of keys that a block of warpgroups visits for its queries, each in a slot of its pipelines: a range that
/// linear conditions give, or a list that is made at run time.
class KeyWalk {
 public:
  /// A block takes `queries`, and one of `chunks` parts of the keys. A key and its value have `key_bytes`.
  KeyWalk(const Region& attention, const AttentionForm& form, Side queries, int64_t keys_per_tile, int64_t chunks,
          int64_t key_bytes, const Context& context);

  /// Declares the grid, with the longest blocks first.
  void place_block(Builder& builder);
  Index tile_in(const Index& slot, Builder& builder) const;
  /// Loops over the slots after the first, apart for tiles that need their masks and those that do not. The first does.
  void for_later_slots(Builder& builder, const std::function<void(const Index& slot, bool masked)>& step) const;
  /// Starts the loads of a mixed tile's masks, which can arrive while the tensor cores work.
  void load_masks(const Fragments& f, const Axis& eights, const Index& slot) const;
  /// Turns the state `scores` into weights in place, and returns what the earlier sums must be multiplied by.
  std::string weigh(OnlineSoftmax& softmax, const Fragments& f, const Axis& eights, const std::string& scores,
                    const Index& slot, bool masked) const;
  /// `pass` with the launches ahead of it and behind it.
  Plan completed(Plan pass) const;

  const Side rows;

 private:
  /// At a thread's scores in a slot's tile, with whether their keys exist.
  std::pair<Emitter, Index> at_scores(const Fragments& f, const Axis& eights, const Index& slot, bool masked) const;

  const Region& region_;
  const AttentionForm& form_;
  const Context& context_;
  Axis key_;
  int64_t keys_;
  int64_t bytes_;  // that a batch streams
  std::optional<LiveTiles> live_;
  LiveTiles::Share share_;
  std::optional<VisibleTiles> visible_;

 public:
  const AttentionTail tail;  // whose tensors the kernel has
  ResultTile tile;
  Index count;  // of slots, at least 1
};

}  // namespace warpsmith::strategy
