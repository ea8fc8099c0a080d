#include "agents/reward/groups.h"

#include <algorithm>
#include <cmath>

#include "agents/reward/reward.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "runtime/device/cache.h"

namespace warpsmith {
namespace {

void check_finite(const std::vector<double>& rewards) {
  if (!std::ranges::all_of(rewards, [](double reward) { return std::isfinite(reward); }))
    fail("every reward must be a finite number");
}

void check_share(std::string_view name, double value) {
  if (!(value >= 0 && value <= 1)) fail("{} must be from 0 to 1, not {}", name, value);
}

bool earned_acceptance(double reward) { return reward >= kLeastAcceptedReward; }

}  // namespace

std::vector<double> rank_advantages(const std::vector<double>& rewards, const std::vector<int64_t>& tokens) {
  check_finite(rewards);
  if (!tokens.empty() && tokens.size() != rewards.size())
    fail("there are {} rewards and {} counts of tokens", rewards.size(), tokens.size());
  // Among failures, brevity would reward giving up.
  const auto rank = [&](size_t n) {
    return std::pair(rewards[n], tokens.empty() || !earned_acceptance(rewards[n]) ? 0 : -tokens[n]);
  };
  std::vector<double> advantages(rewards.size());
  for (size_t n = 0; n < rewards.size(); ++n) {
    int lead = 0;
    for (size_t other = 0; other < rewards.size(); ++other) lead += (rank(n) > rank(other)) - (rank(n) < rank(other));
    if (lead != 0) advantages[n] = lead / static_cast<double>(rewards.size() - 1);
  }
  return advantages;
}

std::vector<bool> turns_to_extend(const std::vector<double>& rewards, double easy) {
  check_finite(rewards);
  check_share("easy", easy);
  const bool is_easy = static_cast<double>(std::ranges::count_if(rewards, earned_acceptance)) >= easy * rewards.size();
  const auto ran_and_failed = [](double reward) { return reward >= kLeastRunningReward && !earned_acceptance(reward); };
  return is_easy ? std::vector<bool>(rewards.size()) : transformed(rewards, ran_and_failed);
}

double anchored_reward(const std::vector<double>& turns, double anchor, double decay) {
  check_finite(turns);
  check_share("anchor", anchor);
  check_share("decay", decay);
  if (turns.empty()) fail("a trajectory needs at least one turn");
  double gain = 0;
  double worth = 1;
  for (size_t turn = 1; turn < turns.size(); ++turn, worth *= decay)
    gain = std::max(gain, worth * (turns[turn] - turns[0]));
  return turns[0] + (1 - anchor) * gain;
}

RetryBuffer::RetryBuffer(int capacity, int retries) : capacity_(capacity), retries_(retries) {
  if (capacity < 1 || retries < 1) fail("a retry buffer's capacity and retries must be at least 1");
}

bool RetryBuffer::add(const std::vector<Retry>& group) {
  if (group.empty()) return false;
  Retry best = *std::ranges::max_element(group, {}, &Retry::reward);
  const auto earlier = std::ranges::find(waiting_, best.problem, &Retry::problem);
  if (earned_acceptance(best.reward)) {
    if (earlier != waiting_.end()) waiting_.erase(earlier);
    taken_.erase(digest(best.problem));
    return false;
  }
  best.attempt = taken_[digest(best.problem)] + 1;
  if (best.attempt > retries_) return false;
  if (earlier != waiting_.end()) {
    if (best.reward >= earlier->reward) *earlier = std::move(best);
    return true;
  }
  if (waiting_.size() == capacity_) waiting_.pop_front();
  waiting_.push_back(std::move(best));
  return true;
}

std::vector<RetryBuffer::Retry> RetryBuffer::take(int count) {
  std::vector<Retry> retries;
  for (; count > 0 && !waiting_.empty(); --count) {
    retries.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
    taken_[digest(retries.back().problem)] = retries.back().attempt;
  }
  return retries;
}

}  // namespace warpsmith
