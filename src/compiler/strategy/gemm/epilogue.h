#pragma once

#include <deque>

#include "compiler/strategy/gemm/tile_totals.h"

namespace warpsmith::strategy {

/// Runs a region's elementwise work on a result in registers, and stores it. 16-bit results go through shared memory,
/// a fragment's rows at a time for each warp, so that memory gets whole lines.
class Epilogue {
 public:
  /// A term's value lies in the tile `name`, from column `first` on.
  struct Source {
    TermId term;
    std::string name;
    int64_t first = 0;
  };

  /// Of the tensors as large as the result that the work after `sums` reads, those that cp.async can bring.
  static std::vector<TermId> inputs_to_stage(const Region& region, const std::vector<TermId>& sums, const Side& rows,
                                             const Side& columns);

  /// `idle` is a shared array that is free by then, and serves instead of a new one if it suits. With `inputs`, whole
  /// tiles are staged, and a result takes the place of the input that it was made from.
  static int64_t shared_bytes(const Region& region, const Side& columns, const Fragments& fragments,
                              const schedule::Array& idle = {}, const std::vector<TermId>& inputs = {});

  Epilogue(const Region& region, Fragments& fragments, Side rows, Side columns, const schedule::Array& idle = {},
           std::vector<TermId> inputs = {});

  /// Starts the copies of the staged inputs, which should be while the MMAs run.
  void copy_ahead(const ResultTile& place);
  /// Ahead of the work that gives the sums `sums`: starts the loads of tensors as large as the result, such as a
  /// residual, as far as they fit in `words` registers.
  void load_ahead(const ResultTile& place, const std::vector<TermId>& sums, int64_t words);
  /// `of_rows` has the values of terms that are the same along a row.
  void store(const ResultTile& place, const Axis& eights, const std::vector<Source>& sources,
             const std::map<TermId, std::string>& of_rows = {});
  /// Has `store` also reduce the region's totals, into states that the caller starts and stores.
  TileTotals& add_totals(int64_t groups, std::vector<SizedTensor>& tensors) {
    return totals_.emplace(region_, f_, columns_, chunk_eights_, groups, tensors);
  }
  /// Waits until TMA has done with shared memory.
  void finish();

 private:
  struct Staged {
    const Region::Store* store;
    std::string map;  // for all of them, or for none
    std::vector<Index> coordinates;
  };

  int64_t chunks_in_row() const { return columns_.size() / chunk_; }
  int64_t chunk_count() const { return f_.tile.extent * chunks_in_row(); }
  bool uses_maps() const { return !staged_.empty() && !staged_[0].map.empty(); }
  Emitter emitter_at(const ResultTile& place, const Index& number) const;
  /// Of an element of the rows that a warp has staged for a chunk.
  Placement staged_point(const ResultTile& place, const Index& number, const Index& element) const;
  void look_up_rows(const ResultTile& place, const std::vector<TermId>& terms);
  /// Where a warp stages a chunk of the `which`th input and result.
  Index buffer_of(const Index& number, int64_t which) const;
  Index fragment_offset() const { return position_in({f_.half, f_.octet}) * chunk_ + f_.column(chunk_eights_); }
  bool alternates() const;
  void load_chunk(const ResultTile& place, int64_t number);
  void store_staged(Emitter& emitter, const ResultTile& place, const Index& number, int64_t which);
  std::optional<TmaOperand> as_operand(const Region::Store& store) const;

  const Region& region_;
  Fragments& f_;
  Builder& builder_;
  Side rows_;
  Side columns_;
  int64_t chunk_;  // columns that are worked on at once
  Axis chunk_eights_;
  std::vector<Staged> staged_;
  std::vector<TermId> staged_inputs_;
  schedule::Array staging_;
  std::optional<TileTotals> totals_;
  std::vector<TermId> early_loads_;
  std::deque<Emitter> loaded_;  // the next chunks, whose loads are under way
};

}  // namespace warpsmith::strategy
