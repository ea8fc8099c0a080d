#include "agents/explore/policy.h"

#include <algorithm>
#include <cmath>

#include "ir/support/hash.h"

namespace warpsmith::explore {
namespace {

// Rewards are logarithms of speedups.
constexpr double kProgress = 0.01;
constexpr double kExploration = 0.05;
/// How far behind its parent a node may be and still be worth going on from. A new structure has yet to be tuned.
constexpr double kStructureLoss = 0.4;
constexpr double kTuningLoss = 0.03;

constexpr int kBarrenChildren = 3;
constexpr int kStructureTries = 4;
constexpr int kPatience = 10;

class TreePolicy {
 public:
  explicit TreePolicy(const Tree& tree) : tree_(tree), children_(tree.size()), subtrees_(tree.size()) {
    for (int n = 1; n < tree.size(); ++n) {
      const Node& node = tree.nodes[n];
      if (node.ask.action == "restart") {
        since_ = n;
        ++restarts_;
      }
      if (node.is_probe() || !node.works() || tree.reward(n) < tree.reward(leader_) + kProgress) continue;
      leader_ = n;
      if (node.ask.stage != "tuning") structural_leader_ = n;
    }
    // Children have higher numbers than their parents.
    for (int n = tree.size() - 1; n >= 0; --n) {
      Subtree& own = subtrees_[n];
      own.reward = std::max(own.reward, tree.nodes[n].works() ? tree.reward(n) : own.reward);
      if (n < std::max(since_, 1) || tree.nodes[n].is_probe()) continue;
      const int parent = tree.anchor(n);
      children_[parent].push_back(n);
      subtrees_[parent] = {subtrees_[parent].visits + own.visits, std::max(subtrees_[parent].reward, own.reward)};
    }
  }

  Ask next() const {
    if (count_from(std::max(leader_ + 1, since_), &Node::finished) >= kPatience)
      return {.parent = earlier_node(), .action = "restart", .stage = "structure", .since = tree_.size()};
    const int structural = count_from(std::max(structural_leader_ + 1, since_), [](const Node& node) {
      return node.ask.stage == "structure" && node.ask.action != "repair";
    });
    return {.parent = descend(since_ == 0 ? 0 : tree_.nodes[since_].ask.parent),
            .action = "improve",
            .stage = structural < kStructureTries ? "structure" : "tuning",
            .since = since_};
  }

 private:
  struct Subtree {
    int visits = 1;
    double reward = -INFINITY;  // the best
  };

  int count_from(int first, const std::function<bool(const Node&)>& counts) const {
    return static_cast<int>(std::count_if(tree_.nodes.begin() + first, tree_.nodes.end(),
                                          [&](const Node& node) { return !node.is_probe() && counts(node); }));
  }

  /// Each restart goes one step further back from the leader, and after the root comes the leader itself.
  int earlier_node() const {
    std::vector<int> line = {leader_};
    while (line.back() != 0) line.push_back(tree_.anchor(line.back()));
    return line[(restarts_ + 1) % line.size()];
  }

  bool is_dead_end(int n) const {
    const Node& node = tree_.nodes[n];
    if (!node.works() || tree_.twin_of(n)) return true;
    const double allowed = node.ask.stage == "tuning" ? kTuningLoss : kStructureLoss;
    if (subtrees_[n].reward < tree_.reward(tree_.anchor(n)) - allowed) return true;
    const auto tried = std::ranges::count_if(children_[n], [&](int child) { return tree_.nodes[child].finished(); });
    return n != leader_ && tried >= kBarrenChildren && subtrees_[n].reward < tree_.reward(n) + kProgress;
  }

  /// A node gets a new child while it has fewer than the square root of its visits.
  int descend(int n) const {
    while (std::ssize(children_[n]) >= std::ceil(std::sqrt(subtrees_[n].visits))) {
      const auto promise = [&](int child) {
        return subtrees_[child].reward +
               kExploration * std::sqrt(std::log(subtrees_[n].visits) / subtrees_[child].visits);
      };
      std::optional<int> chosen;
      for (const int child : children_[n]) {
        if (!is_dead_end(child) && (!chosen || promise(child) >= promise(*chosen))) chosen = child;
      }
      if (!chosen) break;
      n = *chosen;
    }
    return n;
  }

  const Tree& tree_;
  std::vector<std::vector<int>> children_;  // since the last restart; a repair counts for its nearest working ancestor
  std::vector<Subtree> subtrees_;
  int since_ = 0;
  int restarts_ = 0;
  int leader_ = 0;  // the last node that made progress
  int structural_leader_ = 0;
};

}  // namespace

Ask next_ask(const Tree& tree, bool repairs) {
  for (int n = 1; repairs && n < tree.size(); ++n) {
    const Ask& failed = tree.nodes[n].ask;
    if (wants_repair(tree, n)) return {.parent = n, .action = "repair", .stage = failed.stage, .since = failed.since};
  }
  if (tree.settings.policy == "tree") return TreePolicy(tree).next();
  std::vector<int> working;
  for (int n = 0; n < tree.size(); ++n) {
    if (tree.nodes[n].works() && !tree.nodes[n].is_probe()) working.push_back(n);
  }
  const int parent = tree.settings.policy == "greedy"
                         ? std::ranges::max(working, {}, [&](int n) { return tree.reward(n); })
                         : working[mix(tree.settings.seed, tree.size()) % working.size()];
  return {.parent = parent, .action = "improve"};
}

}  // namespace warpsmith::explore
