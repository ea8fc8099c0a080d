// Which part of the feedback makes a proposer better? A run is frozen at a node, and the same ask is made again with
// each subset of the parts.
#pragma once

#include <array>

#include "agents/explore/explorer.h"

namespace warpsmith::explore {

constexpr int kSubsets = kAllFeedback + 1;

/// Adds asks until each subset has `samples` of them at `node`.
void add_probes(Explorer& explorer, int node, int samples);

/// One measure of the answers, split among the parts.
struct Shares {
  std::array<double, kSubsets> means = {};  // for each subset, by its bits
  std::array<double, 3> values = {};        // Shapley's; they add up to the mean with all parts less that with none
  std::array<double, 3> errors = {};        // standard errors; NaN with one sample
};

struct Attribution {
  int answers = 0;
  int waiting = 0;  // probes that have no answer or no result yet; until there are none, there are no shares
  std::optional<Shares> accepted;  // 1 for new code that works
  std::optional<Shares> gain;      // the logarithm of the speedup over the frozen node, and no less than 0; from a GPU
};

Shares shapley(const std::array<std::vector<double>, kSubsets>& samples);
Attribution attribute(const Tree& tree, int node);

}  // namespace warpsmith::explore
