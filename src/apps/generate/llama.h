#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/fuse/fuse.h"
#include "ir/support/target.h"

namespace warpsmith::decode {

/// A decoder of Llama's form: RMS norms, rotary positions, grouped heads and a gated MLP.
struct Llama {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_width = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;
  double norm_epsilon = 0;
  std::vector<float> frequencies;  // radians a position, for each pair of a head's elements

  /// Addresses on the device, by name. The matrices are "head" and, in layer 0, "layer0.qkv", "layer0.out",
  /// "layer0.gate_up" and "layer0.down". Each is bf16, or i8 if there is an f32 "NAME.scale" for its rows, and may have
  /// a bf16 "NAME.bias". The rest are bf16: "embedding", "head.norm", "layer0.qkv.norm" and "layer0.gate_up.norm".
  std::map<std::string, uintptr_t> weights;

  /// A row of a layer's cache has a position's keys, and then its values.
  int64_t cache_row() const { return 2 * key_heads * head_width; }
};

std::string cache_name(int64_t layer);

/// From "tokens" and "position" to "logits", the place "best" of the largest (-1 if that is not finite), and one more
/// row of each cache. It reads the caches up to the position, which is below `span`. "rotations" has each position's
/// cosines, and then its sines.
Fusion decode_step(const Llama& model, int64_t span);

/// From `tokens` tokens, the first at "position", to their rows of each cache.
Fusion prefill_step(const Llama& model, int64_t tokens, int64_t span, const Target& target);

}  // namespace warpsmith::decode
