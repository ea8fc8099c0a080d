#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// A block's tile of a result whose axes are a batch, rows and columns. It declares the grid.
struct BlockTile {
  struct Lines {
    Axes axes;
    int64_t count;
  };

  BlockTile(const Region& region, Builder& builder, Axes batch, Lines rows, Lines columns);
  Emitter at(const Index& row, const Index& column) const;

  const Region& region;
  Builder& builder;
  Axes batch;
  Lines rows, columns;
  Axis batch_block, row_block, column_block;
};

/// Brings the loads of a GEMM's operands to shared memory some steps ahead, by cp.async. A stage has a
/// line for each of the block's rows or columns, with what that needs for one step of the depth.
class CopyRing {
 public:
  /// A step covers `depth` positions. Each thread reads a `run` of them at a time, beside `readers` - 1 others.
  struct Step {
    int64_t depth;
    int64_t run;
    int64_t readers;
  };

  CopyRing(const BlockTile& tile, Axes depth, Step step)
      : tile_(tile),
        builder_(tile.builder),
        depth_(std::move(depth)),
        step_(step),
        steps_(ceil_div(length_of(depth_), step.depth)) {}

  const Index& steps() const { return steps_; }
  /// Stages each load under `roots` that is for rows alone or for columns alone, and whose elements lie side by side
  /// along the depth; copies through registers take any other too. A thread reads the lines `own_row` and `own_column`.
  void add(const std::vector<TermId>& roots, const Index& own_row, const Index& own_column);
  /// Makes up to `most` stages within about `bytes`, and starts to fill them.
  void start(int64_t most, int64_t bytes);
  /// Waits for a step's stage, and refills the one before it.
  void advance(const Index& step);
  /// Gives the emitter what lies at the thread's lines and at position `own` of the step.
  void read(const Index& step, const Index& own, Emitter& emitter);

  /// 0 if nothing is staged.
  int64_t stages() const { return stages_; }

 private:
  struct Staged {
    TermId term;
    bool by_rows;
    int64_t lines;
    Index own_line;
    schedule::Array array;   // the source, until the ring starts
    int64_t sharing = 1;     // neighbouring positions that read one element, as packed weights and their scales have
    int64_t held_lines = 0;  // with those that a last round of copies fills with zeros
    int64_t pitch = 0;
    int64_t gap = 0;          // elements left out after each row of banks
    Axis round;               // of a thread's copies
    Axis piece;               // the elements of one copy
    bool transposed = false;  // it holds a line for each position, with a gap after each run of them
  };

  void stage(Staged each);
  void stage_transposed(Staged each);
  int64_t stage_elements(const Staged& each) const;
  schedule::Load load_at(const Staged& each, const Index& line, const Index& position) const;
  void pad(Staged& each) const;
  int64_t bank_row_bytes() const { return builder_.target.memories().banks * builder_.target.memories().bank_bytes; }
  Index place(const Staged& each, const Index& step, const Index& line, const Index& element) const;
  void fill(const Index& step);
  void fill_transposed(const Staged& each, const Index& step);

  const BlockTile& tile_;
  Builder& builder_;
  Axes depth_;
  Step step_;
  Index steps_;
  int64_t stages_ = 0;
  std::vector<Staged> staged_;
};

}  // namespace warpsmith::strategy
