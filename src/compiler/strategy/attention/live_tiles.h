// Block-sparse attention for masks that are known only at run time. A launch ahead of the pass finds each tile of the
// mask empty, full or mixed, and lists those that each tile of queries must visit. A second puts the longest lists
// first.
#pragma once

#include "compiler/strategy/attention/attention_form.h"
#include "compiler/strategy/gemm/side.h"

namespace warpsmith::strategy {

/// A word that an earlier launch of the plan wrote, as an index below `bound`.
Index looked_up_word(Builder& builder, std::string_view name, int tensor, const Index& offset, const Index& bound,
                     const Index& guard = 1);

bool masks_use(const Region& region, const AttentionForm& form, const Axis& axis);

/// Whether a mask is there that linear conditions do not describe, and costs little to classify beside the attention.
bool lists_tiles(const Region& region, const AttentionForm& form);

/// There is a list for each point of the batch, and each tile of queries, along the axes that the masks depend on.
struct TileLists {
  TileLists(const Region& attention, const AttentionForm& form, const Side& queries, int64_t keys_per_tile);

  /// Tensors, from the last of the attention's on.
  enum Table : uint8_t {
    kTops,    // for each tile, the most that the masks add to a score; infinity for a full tile
    kTiles,   // mixed tiles from the front of each list, and full ones from its back
    kCounts,  // a header for each list
    kOrder,   // the headers, sorted
  };
  enum Header : uint8_t { kList, kLive, kMixed, kHeaderWords = 4 };

  int tensor(Table table) const { return first_table + table; }
  Index count() const { return length_of(batch) * rows.tiles(); }

  Region region;  // the attention, with the tables among its tensors
  int first_table;
  Axes batch;
  Side rows;
  int64_t keys;
  Index tiles;  // of keys
};

/// The launch that fills all the tables but the order.
Plan::Step classify_tiles(const TileLists& lists, const AttentionForm& form, const Context& context);

/// Hands the lists out to a kernel's blocks or warps.
class LiveTiles {
 public:
  /// A run of one list.
  struct Share {
    Bindings batch;
    Index query_tile;
    Index chunk;
    Index count;  // which may be 0
    Index mixed;  // they come first
    Index list, first, mixed_in_list;
  };

  /// Nothing unless the attention `lists_tiles`. A batch streams `bytes` of keys and values, and the GPU runs `at_once`
  /// tasks.
  static std::optional<LiveTiles> of(const Region& attention, const AttentionForm& form, const Side& queries,
                                     int64_t keys_per_tile, int64_t chunks, int64_t bytes, int64_t at_once,
                                     const Context& context);

  const Region& region() const { return lists_.region; }
  /// In the order in which to start them.
  const Axes& tasks() const { return tasks_; }
  Share share_of(const Bindings& task, Builder& builder) const;
  /// The share's tile number `n`. From its count on, that is the tile after the last.
  Index tile(const Share& share, const Index& n, Builder& builder) const;
  /// `pass`, which counts tensors as `region` does, behind the launches that make the lists.
  Plan ahead_of(Plan pass) const;

 private:
  LiveTiles(TileLists lists, const AttentionForm& form, const Context& context)
      : form_(form), context_(context), lists_(std::move(lists)) {}

  void deal_out(const Side& queries, int64_t chunks, int64_t bytes, int64_t at_once);
  Plan::Step sort_lists() const;

  const AttentionForm& form_;
  const Context& context_;
  TileLists lists_;
  Axis chunk_;
  Axes other_batch_;
  Axes query_tiles_, listed_tiles_, other_tiles_;  // digits of a tile's number
  Axis segment_, section_, rank_, member_, sharer_;
  Axes tasks_;
  bool sorts_ = false;
};

}  // namespace warpsmith::strategy
