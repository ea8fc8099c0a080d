#include "verify/judge/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/support/error.h"
#include "runtime/device/timer.h"

namespace warpsmith {

Estimate estimate_median(std::vector<double> samples, double confidence) {
  const double middle = median(samples);
  std::ranges::sort(samples);
  // The median lies below the sample of rank k when at most k fair coins out of n come up heads.
  const size_t n = samples.size();
  double exactly = std::ldexp(1.0, -static_cast<int>(n));
  double at_most = exactly;
  size_t k = 0;
  for (; 2 * (k + 1) < n; ++k) {
    exactly *= static_cast<double>(n - k) / static_cast<double>(k + 1);
    at_most += exactly;
    if (2 * at_most > 1 - confidence) break;
  }
  return {middle, samples[k], samples[n - 1 - k]};
}

Estimate estimate_speedup(const std::vector<double>& ours, const std::vector<double>& theirs) {
  ensure(ours.size() == theirs.size(), "samples that are not in pairs");
  std::vector<double> ratios;
  for (size_t i = 0; i < ours.size(); ++i) ratios.push_back(theirs[i] / ours[i]);
  return estimate_median(std::move(ratios));
}

std::string_view name_of(Standing standing) {
  return std::array<std::string_view, 3>{"slower", "tie", "faster"}.at(static_cast<size_t>(standing));
}

Standing standing_of(const Estimate& speedup) {
  constexpr double kPlacementNoise = 1.02;
  if (speedup.low > kPlacementNoise) return Standing::Faster;
  return speedup.high < 1 / kPlacementNoise ? Standing::Slower : Standing::Tie;
}

}  // namespace warpsmith
