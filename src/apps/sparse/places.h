#pragma once

#include "apps/sparse/choice.h"

namespace warpsmith::sparse {

/// Lines, which are rows or rows of blocks, dealt out to the places of a layout's bins.
struct Places {
  struct Place {
    int32_t line = 0;
    int32_t first = 0;  // among the slots of all lines
    int32_t length = 0;
  };

  /// `order` has the lines in clusters, or is empty. With `may_cut`, the longest lines become pieces.
  Places(std::span<const int32_t> offsets, std::span<const int32_t> order, const Choice& choice, bool may_cut);

  /// Calls `visit` for each slice, on all cores.
  void for_slices(const std::function<void(const Bin& bin, int64_t slice, std::span<const Place> places)>& visit) const;

  std::vector<Place> places;  // each bin has whole blocks of them
  std::vector<Bin> bins;
  std::vector<int64_t> starts;  // for each slice and one more, its first unit
  std::vector<int32_t> cut_lines;
  std::vector<int32_t> cut_offsets = {0};
  bool in_order = false;  // place n is line n
  bool uniform = false;

 private:
  void add_bin(Bin bin, std::span<const Place> members, int32_t lines);
  int64_t slices_of(const Bin& bin) const {
    return bin.blocks * (bin.team == Bin::Team::Block ? 1 : choice_.mapping.warps);
  }

  Choice choice_;
};

/// Rows as they lie, in tiles that have about as many rows and entries together, which is to say equal stretches of
/// the merge path. A tile ends with a row, unless it is a piece of one that is longer than a tile.
struct MergeTiles {
  MergeTiles(std::span<const int32_t> offsets, const Mapping& mapping);

  std::vector<int32_t> fields;  // as Layout::tiles has them
  std::vector<Bin> bins;
  std::vector<int32_t> cut_rows;
  std::vector<int32_t> cut_offsets = {0};
};

}  // namespace warpsmith::sparse
