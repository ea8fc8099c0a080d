#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace warpsmith {

/// A median with a confidence interval.
struct Estimate {
  double median = 0;
  double low = 0;
  double high = 0;
};

/// The interval is between order statistics, so it assumes nothing of the distribution. With too few samples for
/// `confidence` it is their whole range.
Estimate estimate_median(std::vector<double> samples, double confidence = 0.95);

/// How many times faster `ours` is, from samples taken in pairs.
Estimate estimate_speedup(const std::vector<double>& ours, const std::vector<double>& theirs);

enum class Standing : uint8_t { Slower, Tie, Faster };
std::string_view name_of(Standing standing);

/// A tie unless the whole interval is clear of 1 by more than the placement of tensors in memory can cause.
Standing standing_of(const Estimate& speedup);

}  // namespace warpsmith
