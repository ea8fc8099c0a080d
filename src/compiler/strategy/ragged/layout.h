// The choices that make a ragged plan: where the entries lie, and which thread takes which.
#pragma once

#include <string>
#include <vector>

#include "compiler/strategy/parameters.h"
#include "compiler/strategy/ragged/form.h"
#include "ir/support/target.h"

namespace warpsmith::strategy::ragged {

/// A warp's lanes are dealt out to channels, then heads, then a row's entries, and then rows.
struct Mapping {
  int64_t subgroup;    // the target's
  int64_t vector = 1;  // neighbouring channels of a thread
  int64_t channel_lanes = 1;
  int64_t tiles = 1;  // vectors of a thread, with the other lanes' between them
  int64_t head_lanes = 1;
  int64_t lanes = 1;   // that share the entries of a light row
  int64_t unroll = 1;  // steps whose loads are in flight together
  int64_t warps = 8;
  /// Features that a warp can't hold take several blocks. If they run far apart, the cache need hold only a part.
  bool features_slowest = false;
  bool streams = false;  // what is touched once leaves the caches first

  /// The entries that a warp takes at once.
  int64_t positions() const { return subgroup / (channel_lanes * head_lanes); }
  int64_t feature_blocks(const Form& form) const;
  Parameters parameters(const Form& form) const;
};

/// The ways to deal out a form's channels and heads, with all else at its default.
std::vector<Mapping> channel_mappings(const Form& form, const Target& target);

/// Rows of about the same length. Each takes one *place*, and the places that a warp works on are a *slice*, or the
/// one place of a block. A slice's entries are stored by steps, in *units* of `positions * run` slots, so that a warp's
/// loads are dense: a block has a unit for each of its warps in each step.
struct Bin {
  enum class Team : uint8_t { Lanes, Warp, Block };  // who shares a row
  Team team = Team::Lanes;
  bool cut = false;  // its places are pieces of longer rows, which a second launch joins
  int64_t blocks = 0;
  int64_t first_place = 0;
  int64_t first_slice = 0;
  int64_t steps = 0;      // of its longest slice
  bool interior = false;  // every diagonal of its rows lies within the matrix

  int64_t lanes(const Mapping& mapping) const;
  int64_t places_in_block(const Mapping& mapping) const { return mapping.positions() * mapping.warps / lanes(mapping); }
};

/// Tables that were made from the structure of the rows, and that a plan reads in place of the region's own tensors.
/// Each int is a place in `tables`, or -1 where there is no need of one. With no tables, the rows are read as they lie.
struct Layout {
  enum class Storage : uint8_t { InPlace, MergePath, Slices, TensorBlocks };

  /// A tensor of the region that has an element for each entry, and its copy by slots.
  struct Packed {
    int tensor = -1;
    int table = -1;     // none for columns that follow from diagonals
    int64_t bound = 0;  // if it holds indices, which count blocks where there are any
    int bases = -1;     // for each slice, what is added to its narrow indices, which have no sign
  };

  Parameters parameters;
  std::vector<TensorSpec> tables;
  std::vector<Bin> bins;
  std::vector<Packed> packed;
  Storage storage = Storage::InPlace;
  int64_t run = 1;  // neighbouring slots that one thread reads as a vector
  /// A place holds this many rows, and a slot this many columns of each.
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  /// Column minus row for each entry of a place, if all places have the same.
  std::vector<int64_t> diagonals;

  int rows = -1;     // for each place; their count for one that is unused. Without it, rows are in order
  int lengths = -1;  // for each place, in slots
  int firsts = -1;   // for each place, its first entry
  int starts = -1;   // for each slice and one more, its first unit. Without it, all have `Bin::steps`
  int masks = -1;    // a bit for each diagonal of a place, or for each element of a slot's block, that is an entry
  int cut_rows = -1;
  int cut_offsets = -1;  // into the pieces, for each cut row and one more
  int order = -1;        // for each renumbered column, the real one
  int tiles = -1;        // of the merge path: for each, its first row, its rows, its first entry and its entries

  int64_t blocks() const;
};

/// Rows as they lie, each taken by one team.
Layout in_place(const Form& form, const Mapping& mapping, Bin::Team team = Bin::Team::Lanes);

}  // namespace warpsmith::strategy::ragged
