#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// Brings the loads of a product's factors to shared memory some steps ahead, by asynchronous copies. A stage has a
/// line for each of the block's rows or columns, with what that needs for one step of the depth.
class CopyRing {
 public:
  /// A step covers `depth` positions. Each thread reads a `run` of them at a time, beside `readers` - 1 others.
  struct Step {
    int64_t depth;
    int64_t run;
    int64_t readers;
  };

  /// The block's rows, or its columns, and those among them that a thread reads.
  struct Lines {
    Axes axes;
    int64_t count;
    Index own;
  };

  using EmitterAt = std::function<Emitter(const Index& row, const Index& column)>;

  CopyRing(Builder& builder, Step step, Index steps) : builder_(builder), step_(step), steps_(std::move(steps)) {}

  /// Stages a term if it is a load for rows alone or for columns alone, whose elements lie side by side along `depth`.
  void add(const Region& region, TermId id, const Axes& depth, const Lines& rows, const Lines& columns,
           const EmitterAt& emitter_at);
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
    int64_t lines;
    Index own_line;
    std::function<schedule::Load(const Index& line, const Index& position)> load_at;
    schedule::Array array;   // the source, until the ring starts
    int64_t sharing = 1;     // neighbouring positions that read one element, as packed weights and their scales have
    int64_t held_lines = 0;  // with those that a last round of copies fills with zeros
    int64_t pitch = 0;
    int64_t gap = 0;  // elements left out after each 128 bytes of a line
    Axis round;       // of a thread's copies
    Axis piece;       // the elements of one copy
  };

  void pad(Staged& each) const;
  Index place(const Staged& each, const Index& step, const Index& line, const Index& element) const;
  void fill(const Index& step);

  Builder& builder_;
  Step step_;
  Index steps_;
  int64_t stages_ = 0;
  std::vector<Staged> staged_;
};

}  // namespace warpsmith::strategy
