#pragma once

#include <array>
#include <string>

#include "tune/tune.h"

namespace warpsmith::decode {

/// How tokens are drawn from logits. The settings apply in this order, as they do in Transformers.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;  // 0 is greedy
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;

  /// A setting outside its range is an InputError.
  void check() const;
  bool penalizes() const { return repetition_penalty != 1; }

  /// Samplings of one form share a program, to which they give their own `settings`.
  std::string form() const;
  using Settings = std::array<float, 4>;
  Settings settings() const;
  /// What the random numbers of one sequence's draw come from.
  int64_t key(int64_t sequence, int64_t step) const;
};

/// From the f32 "logits" [batch, vocabulary], and from "settings" and an i64 for each sequence in "keys" if it needs
/// them, to the i64 "tokens". "drawn" has the same, or -1 where the largest logit is not finite. With a penalty, the
/// bool "seen" marks the tokens so far, and "seen_next" the new ones too.
Graph sampling_graph(const Sampling& sampling, int64_t batch, int64_t vocabulary);

Tuned tune_sampler(const Sampling& sampling, int64_t batch, int64_t vocabulary, const std::shared_ptr<Device>& device,
                   TuneOptions options);

}  // namespace warpsmith::decode
