// A GEMM's result may be far larger than its operands and than all that is made from it, as a language model's logits
// are. If all its readers take it row by row, or sum over its rows, they can run on one wave of rows at a time.
#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// A wave of this size keeps the tensor cores as busy as the whole does.
constexpr int64_t kWaveBytes = int64_t{640} << 20;

/// The waves in which to take a GEMM's result of `rows` x `width`, which is 1 if more would save little memory.
int64_t count_waves(int64_t rows, int64_t width, int64_t depth, int element_bytes, int64_t wave_bytes = kWaveBytes);

/// Each wave has regions and tensors of its own, and passes its sums over rows on to the next. Sizes must be fixed.
void split_into_waves(Fusion& fusion, int64_t wave_bytes = kWaveBytes);

}  // namespace warpsmith
