#pragma once

#include "strategy/emitter.h"

namespace warpsmith::strategy {

/// Brings the loads of a product's factors to shared memory some steps ahead, by asynchronous copies. A stage has a
/// line for each of the block's rows or columns, with what that needs for one step of the depth.
class CopyRing {
 public:
  /// A load at one of the block's lines, and a position in the whole depth.
  using LoadAt = std::function<schedule::Load(const Index& line, const Index& position)>;

  /// A step covers `depth` positions, and each thread of a quad reads a `run` of them.
  CopyRing(Builder& builder, int64_t depth, int64_t run, Index steps)
      : builder_(builder), depth_(depth), run_(run), steps_(std::move(steps)) {}

  /// Stages a load, unless its elements don't lie side by side along the depth.
  void add(TermId term, const schedule::Array& source, int64_t lines, Index own_line, LoadAt load_at);
  /// Makes up to `most` stages within about `bytes`, and starts to fill them.
  void start(int64_t most, int64_t bytes);
  /// Waits for a step's stage, refills the one before it, and gives the emitter what lies at the thread's lines and at
  /// position `own` of the step.
  void read(const Index& step, const Index& own, Emitter& emitter);

  /// 0 if nothing is staged.
  int64_t stages() const { return stages_; }

 private:
  struct Staged {
    TermId term;
    int64_t lines;
    Index own_line;
    LoadAt load_at;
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
  int64_t depth_;
  int64_t run_;
  Index steps_;
  int64_t stages_ = 0;
  std::vector<Staged> staged_;
};

}  // namespace warpsmith::strategy
