// How `benchmark_search derive` finds the starting skills in a table of timed plans.
#pragma once

#include <algorithm>
#include <optional>
#include <set>

#include "agents/skills/library.h"

namespace warpsmith::skills {

constexpr int kLongestLineage = 6;

/// Past this, a plan is so poor that any change helps it.
constexpr double kMostSlowdown = 3;
/// Two plans of one structure that are further apart differ by more than one optimisation.
constexpr double kFarthestTuning = 4;

/// For each tactic, the plan from which it leads to `plan`: the fastest that has the other structure, or the one that
/// is most alike in its sizes.
inline std::map<std::string, size_t> undone(const std::vector<Facts>& plans, const std::vector<double>& times,
                                            size_t plan) {
  std::map<std::string, size_t> chosen;
  const auto rank = [&](size_t other) {
    const Step step = step_between(plans[other], plans[plan]);
    return std::pair(step.structural ? 0 : step.distance, times[other]);
  };
  for (size_t other = 0; other < plans.size(); ++other) {
    const std::string tactic = tactic_for(step_between(plans[other], plans[plan]));
    if (rank(other).first > kFarthestTuning) continue;
    if (!tactic.empty() && (!chosen.contains(tactic) || rank(other) < rank(chosen[tactic]))) chosen[tactic] = other;
  }
  return chosen;
}

/// Walks back from the fastest of a region's plans, undoing one optimisation at a time, and gives each step, reversed,
/// as a trial. `plans` has their traits. The caller fills in the problem and the card.
inline std::vector<Trial> lineage_of(const std::vector<Facts>& plans, const std::vector<double>& times) {
  const size_t best = std::ranges::min_element(times) - times.begin();
  std::vector<Trial> trials;
  std::optional<size_t> followed;  // the trial by which the walk came here
  std::set<std::string> walked;
  for (size_t plan = best; std::ssize(walked) < kLongestLineage && times[plan] < kMostSlowdown * times[best];) {
    std::optional<size_t> mildest;
    size_t next = plan;
    for (const auto& [tactic, earlier] : undone(plans, times, plan)) {
      // A step towards a faster plan undoes nothing.
      if (walked.contains(tactic) || times[earlier] < times[plan]) continue;
      const double gain = times[earlier] / times[plan];
      trials.push_back({.skill = tactic, .facts = plans[earlier], .gain = gain});
      // The least loss that is real leaves the most to undo after it.
      if (gain < kLeastGain || (mildest && trials[*mildest].gain <= gain)) continue;
      mildest = trials.size() - 1;
      next = earlier;
    }
    if (!mildest) break;
    if (followed) trials[*followed].after = trials[*mildest].skill;
    walked.insert(trials[*mildest].skill);
    followed = mildest;
    plan = next;
  }
  return trials;
}

}  // namespace warpsmith::skills
