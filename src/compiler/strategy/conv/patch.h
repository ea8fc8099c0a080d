// A convolution's input that is dense along its positions is read where it lies. A stage holds the patch of it that is
// under a tile, for some channels, and each thread takes every tap's operand from there into registers.
#pragma once

#include "compiler/strategy/gemm/fragments.h"

namespace warpsmith::strategy {

struct PatchedInput {
  TmaOperand operand;
  Axes inner;         // the channels and taps that one patch serves
  Axis along;         // a step's depth, which runs over those
  Bindings at_depth;  // each of `inner`, along it
  Index counts = 1;   // where a tap is one of its subpixel's own
  Axis subpixel;      // of a transposed convolution: the last of a GEMM's rows, with weights of its own
};

/// The stages of one in shared memory.
class Patch {
 public:
  /// A tile of `size` rows that suits it.
  static Side cover(const PatchedInput& input, Axes rows, int64_t size, bool long_runs, const Target& target);

  Patch(PatchedInput input, Side rows, Builder& builder);

  /// Whether TMA can move such a patch.
  bool is_possible() const;
  int64_t bytes() const { return product(box_) * size_of(input_.operand.dtype); }
  int64_t stage_bytes() const { return round_up(bytes(), tma_.shared_alignment); }

  void declare(int stages);
  /// `others` has the first value of every axis that is neither a row nor inside the patch.
  void load(const schedule::Slot& slot, const Index& tile, Bindings others) const;
  /// A warpgroup's rows from `first_row` on, at the depths from `first_depth` on that `eights` spans.
  schedule::Matrix operand(const Fragments& fragments, const Index& slot, const Index& first_row, int64_t first_depth,
                           const Axis& eights) const;

 private:
  Builder& builder_;
  const TensorUnits::Tma& tma_ = builder_.units.tma;
  PatchedInput input_;
  Side rows_;
  Extents box_;
  Shape origins_;  // of the box, if the rows are at a tile's first
  Shape places_;   // in the box, if they count from there
  int stages_ = 0;
  schedule::Array array_;
  std::string map_;
};

}  // namespace warpsmith::strategy
