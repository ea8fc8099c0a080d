// Rewards for training models that write kernels; docs/agents/rewards.md gives the scale.
#pragma once

#include <vector>

#include "bench/suite/record.h"

namespace warpsmith {

/// No candidate that the judge did not accept earns this much, and none that it accepted earns less.
constexpr double kLeastAcceptedReward = 0.5;
/// Below this a candidate has not even compiled.
constexpr double kLeastRunningReward = 0.15;

struct RewardOptions {
  /// How much an accepted kernel loses if its profile says that all its time is wasted, from 0 to 0.5.
  double structure_weight = 0;
  /// Whether to believe a Python candidate that the judge has not seen do its own work.
  bool trust_python = false;
};

void check_reward_options(const RewardOptions& options);

/// `lost_shares` are those of the findings in its profile.
double reward_of(const Record& record, const std::vector<double>& lost_shares, const RewardOptions& options);

}  // namespace warpsmith
