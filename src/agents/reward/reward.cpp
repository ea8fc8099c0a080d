#include "agents/reward/reward.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

constexpr double kMalformedReward = 0.05;
constexpr double kUncompiledReward = 0.1;
constexpr double kAnsweringReward = 0.2;
constexpr double kRightValuesReward = 0.35;
constexpr double kGradeSpan = 0.1;
constexpr double kRewardPerDoubling = 0.25;
constexpr double kLargestReward = 2;

/// From 1 for an error at the tolerance, towards 0 for one that is orders of magnitude past it.
double closeness(const GateResult& gate) { return gate.error ? 1 / (1 + std::log10(std::max(*gate.error, 1.0))) : 0; }

double near_miss_reward(const Record& record) {
  const std::vector<GateResult>& gates = record.verdict->gates;
  const auto passed = std::ranges::count(gates, GateResult::Status::Passed, &GateResult::status);
  if (passed > 0) return kRightValuesReward + kGradeSpan * static_cast<double>(passed) / gates.size();
  // Right on inputs like the problem's own, and wrong on harder ones.
  const double bonus = record.loose == true ? kGradeSpan / 2 : 0;
  return kAnsweringReward + bonus + 0.9 * kGradeSpan * closeness(*failed_gate(record));
}

/// Over the fastest baseline. What is within the noise earns nothing.
double speed_term(const Record& record) {
  const auto least = std::ranges::min_element(record.speedups, {}, &Record::Speedup::ratio);
  if (least == record.speedups.end() || least->standing == Standing::Tie) return 0;
  return kRewardPerDoubling * std::log2(least->ratio);
}

}  // namespace

void check_reward_options(const RewardOptions& options) {
  if (!(options.structure_weight >= 0 && options.structure_weight <= 1 - kLeastAcceptedReward))
    fail("the weight of the structural terms must be from 0 to 0.5, not {}", options.structure_weight);
}

double reward_of(const Record& record, const std::vector<double>& lost_shares, const RewardOptions& options) {
  const Failure failure = failure_of(record);
  if (failure == Failure::Unknown || failure == Failure::Cheat) return 0;
  if (failure == Failure::Malformed) return kMalformedReward;
  if (failure == Failure::Compile) return kUncompiledReward;
  // Otherwise a call to PyTorch, right or slightly spoilt, would earn more than an honest attempt.
  const bool unproven = record.form == "python" && !options.trust_python && !record.own_share();
  if (unproven || failure == Failure::Runtime || failure == Failure::Timeout) return kLeastRunningReward;
  if (failure != Failure::None) return near_miss_reward(record);

  double kept = 1;
  for (const double share : lost_shares) kept *= 1 - std::clamp(share, 0.0, 1.0);
  return std::clamp(1 + speed_term(record) - options.structure_weight * (1 - kept), kLeastAcceptedReward,
                    kLargestReward);
}

}  // namespace warpsmith
