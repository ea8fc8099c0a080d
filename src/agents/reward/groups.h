// What a trainer does with the rewards of a group: the rollouts for one problem.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace warpsmith {

/// Each rollout's wins less its losses against the others, as a share of its games. Of two accepted rollouts with the
/// same reward the shorter wins; `tokens` may be empty. They sum to zero, and no rescaling of rewards changes them.
std::vector<double> rank_advantages(const std::vector<double>& rewards, const std::vector<int64_t>& tokens);

/// Which rollouts are worth another turn: none if at least `easy` of the group is accepted, and otherwise those that
/// ran and were rejected.
std::vector<bool> turns_to_extend(const std::vector<double>& rewards, double easy);

/// One reward for a trajectory: the first turn's, plus 1 - `anchor` of the best later gain over it, which shrinks by
/// `decay` for each further turn that it took. A worse first turn never pays.
double anchored_reward(const std::vector<double>& turns, double anchor, double decay);

/// Keeps the nearest miss of each group in which nothing was accepted, to be tried again with the judge's feedback.
class RetryBuffer {
 public:
  struct Retry {
    std::string problem;
    std::string completion;
    std::string feedback;
    double reward = 0;
    int attempt = 0;  // 1 for the first retry
  };

  /// The oldest entry makes way when it is full. A problem is retried `retries` times between successes.
  RetryBuffer(int capacity, int retries);

  /// Whether the group left an entry. A success removes its problem's.
  bool add(const std::vector<Retry>& group);
  /// Removes and gives up to `count`, the oldest first.
  std::vector<Retry> take(int count);
  size_t size() const { return waiting_.size(); }

 private:
  size_t capacity_;
  int retries_;
  std::deque<Retry> waiting_;
  std::map<std::string, int> taken_;  // by the problem's digest
};

}  // namespace warpsmith
