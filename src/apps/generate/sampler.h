#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace warpsmith::decode {

/// Draws tokens from logits. The temperature applies first, then `top_k` (0 for all), and then `top_p`.
class Sampler {
 public:
  /// A setting outside its range is an InputError.
  Sampler(double temperature, int64_t top_k, double top_p, uint64_t seed);

  bool is_greedy() const { return temperature_ == 0; }
  /// Undecided if a logit is NaN or plus infinity, or none is finite.
  int draw(std::span<const float> logits);

 private:
  double temperature_;
  int64_t top_k_;
  double top_p_;
  std::mt19937_64 random_;
};

}  // namespace warpsmith::decode
