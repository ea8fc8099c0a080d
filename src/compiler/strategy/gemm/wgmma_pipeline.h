#pragma once

#include "compiler/strategy/conv/patch.h"
#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {

/// Taps that read one box of a convolution's input; see shared_window.h.
struct SharedWindow {
  bool on_left = false;  // which operand the input is
  int64_t taps = 1;
  int64_t lines = 0;  // from one tap to the next
};

/// A GEMM whose operands TMA can read.
struct TmaGemm {
  Gemm gemm;
  Axis along;  // the depth axis that a stage takes a run of
  /// For each part of an operand: the left one, and the right ones side by side. Strict f32 has a high and a low part,
  /// unless the left one is whole, to be split in registers.
  std::vector<std::vector<TmaOperand>> left;
  std::vector<std::vector<TmaOperand>> right;
  Subpixels subpixels;  // of which a block takes all, one after another, for each of its tiles
  SharedWindow window;
  /// In place of `left`. The right operand then has an operand for each of the rows' subpixels.
  std::optional<PatchedInput> patched;
};

/// The most columns of fp8 sums, in all of a warpgroup's row tiles, that leave registers for a step's sum beside each.
constexpr int64_t kMostColumnsInOneStep = 192;

struct WgmmaTiling {
  int consumers = 2;       // warpgroups
  int64_t row_tiles = 1;   // of a wgmma's rows, for each
  int64_t columns = 256;   // of each sum
  bool ping_pong = false;  // each warpgroup has tiles of its own, so one's epilogue hides under the other's MMAs
  int cluster = 1;         // blocks that share the right operand, by multicast
  bool long_runs = false;  // of a result that is dense along its rows: a warpgroup's, and not a warp's
  bool stream_k = false;
  bool half_steps = false;  // of the depth

  int64_t rows(const Target& target) const {
    return target.tensor_units().wgmma_rows() * row_tiles * (ping_pong ? 1 : consumers);
  }
};

/// A persistent kernel in which one thread keeps a ring of stages full and warpgroups multiply them; or nothing if the
/// tiling does not fit. `region` has the work that follows the sums, which are its terms `sums`. If they have their own
/// depth, it reduces them over its columns, which are a tile's or an equal part of them, and its first row axis counts
/// those.
std::optional<Plan> wgmma_gemm(const Region& region, const std::vector<TermId>& sums, const TmaGemm& ready,
                               const WgmmaTiling& tiling, const Context& context);

}  // namespace warpsmith::strategy
