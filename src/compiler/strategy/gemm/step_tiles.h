#pragma once

#include "compiler/strategy/gemm/fragments.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {

/// What each step of a tile loop reads along a column, which TMA brings to shared memory ahead of it. If two steps'
/// fit, they share one ring. Otherwise each tile has a ring of one stage, which is refilled as soon as it has been
/// read.
class StepTiles {
 public:
  /// `reads` has a load once for each use of it in a step. A block has `rows` of the state.
  StepTiles(const Region& region, Fragments& fragments, const std::vector<TermId>& reads, int64_t rows);

  /// 0 if not even one fits.
  int stages() const { return stages_; }
  bool has(TermId load) const { return uses_.contains(load); }

  /// These wait for the load's stage, if nothing has yet. `at` has each of its axes' place in the tile.
  std::string read(TermId load, const Index& step, const Bindings& at);
  schedule::Matrix matrix(TermId load, const Index& step, const Axis& depth);
  /// Ends one use of the load, and frees its stage if that was the last. `read` does so itself.
  void finish(TermId load, const Index& step);

  /// Fills the stages for a step, in the order in which it waits for them. `point` has the slice and the batch.
  void fill(const Index& step, const Bindings& point, const Index& row_tile);

 private:
  struct Use {
    size_t tile;
    Axis dense;
    std::optional<Axis> lines;
  };
  struct Tile {
    TmaOperand operand;
    Use first;  // whose axes the operand has
    std::string identity;
    size_t ring = 0;
    std::optional<TmaTile> matrix;
    schedule::Array vector;
    std::string map;
    std::vector<Index> coordinates;
  };
  struct Ring {
    std::string name;
    int64_t bytes = 0;
    int uses = 0;
  };

  void add(TermId load);
  int64_t length_of(const Axis& axis) const { return axis == region_.rows.back() ? rows_ : axis.extent; }
  TmaTile::Shape shape_of(const Use& use) const;
  int64_t bytes_of(const Tile& tile) const;
  /// A vector's stages start where TMA can write.
  int64_t pitch_of(const Tile& tile) const;
  void declare(Tile& tile);
  const Tile& await(TermId load, const Index& step);

  const Region& region_;
  Builder& builder_;
  int64_t rows_;
  int stages_ = 0;
  std::map<TermId, Use> uses_;
  std::vector<Tile> tiles_;
  std::vector<Ring> rings_;
  std::vector<size_t> awaited_;  // rings
};

}  // namespace warpsmith::strategy
