#include "agents/explore/tree.h"

#include <cmath>

#include "ir/support/error.h"

namespace warpsmith::explore {
namespace {

constexpr size_t kLongestStanding = 200;
constexpr int kDeepestIndent = 16;

std::string first_line(const std::string& text) { return text.substr(0, std::min(text.find('\n'), kLongestStanding)); }

}  // namespace

const Node& Tree::at(int node) const {
  if (node < 0 || node >= size()) fail("the run has no node {}; its nodes are 0 to {}", node, size() - 1);
  return nodes[node];
}

int Tree::anchor(int node) const {
  int ancestor = std::max(nodes[node].ask.parent, 0);
  while (!nodes[ancestor].works()) ancestor = nodes[ancestor].ask.parent;
  return ancestor;
}

double Tree::reward(int node) const {
  const std::optional<Result>& own = nodes[node].result;
  const std::optional<Result>& root = nodes[0].result;
  if (node == 0 || !own) return 0;
  if (own->speedup) return std::log(*own->speedup);
  const bool estimated = root && root->card == kSimulator && root->estimate && own->estimate;
  return estimated ? std::log(*root->estimate / *own->estimate) : 0;
}

int Tree::best() const {
  int best = 0;
  for (int n = 1; n < size(); ++n) {
    if (nodes[n].works() && nodes[n].result->faster && reward(n) > reward(best)) best = n;
  }
  return best;
}

std::vector<int> Tree::pending(const std::string& card) const {
  std::vector<int> found;
  for (int n = 0; n < size(); ++n) {
    const std::optional<Result>& result = nodes[n].result;
    const bool may_do_better = result && result->card != card && card != kSimulator && !nodes[n].rejected() &&
                               (result->card == kSimulator || result->outcome == "undecided");
    if (nodes[n].has_code() && (!result || may_do_better)) found.push_back(n);
  }
  return found;
}

std::vector<int> Tree::unanswered() const {
  std::vector<int> found;
  for (int n = 0; n < size(); ++n) {
    if (!nodes[n].proposal) found.push_back(n);
  }
  return found;
}

std::optional<int> Tree::twin_of(int node) const {
  for (int n = 0; n < node && nodes[node].has_code(); ++n) {
    if (nodes[n].has_code() && nodes[n].proposal->text == nodes[node].proposal->text) return n;
  }
  return std::nullopt;
}

Spent Tree::spent() const {
  Spent total = wasted;
  for (int n = 1; n < size(); ++n) {
    const Node& node = nodes[n];
    if (!node.proposal || node.is_probe()) continue;
    ++total.evaluations;
    total.tokens += node.proposal->tokens;
    total.seconds += node.proposal->seconds + (node.result ? node.result->seconds : 0);
  }
  return total;
}

std::string standing_text(const Tree& tree, int node) {
  const auto& [ask, proposal, result] = tree.nodes[node];
  if (!proposal) return "not answered yet";
  if (!proposal->failure.empty()) return "no candidate: " + first_line(proposal->failure);
  if (!result) return "not judged yet";
  std::string text = result->outcome == "unverified"
                         ? "the compiler's own work"
                         : result->outcome + (result->card == kSimulator ? " with no GPU" : "");
  // A compiler's first line only says that it failed.
  const std::string& cause = result->diagnosis.code == Failure::Compile ? result->diagnosis.excerpt : result->reason;
  if (!cause.empty()) text += ": " + first_line(cause);
  if (result->microseconds) text += fmt::format(", {:.4g} us", *result->microseconds);
  if (result->joules && tree.settings.objective == "energy") text += fmt::format(", {:.4g} mJ", 1e3 * *result->joules);
  if (result->speedup && node > 0) text += fmt::format(", {:.3f}x the root", *result->speedup);
  if (!result->microseconds && result->estimate)
    text += fmt::format(", {:.4g} us by the cost model", *result->estimate);
  if (const std::optional<int> twin = tree.twin_of(node)) text += fmt::format("; the same code as node {}", *twin);
  return text;
}

std::string to_text(const Tree& tree) {
  std::vector<std::vector<int>> children(tree.size());
  for (int n = tree.size() - 1; n > 0; --n) children[tree.nodes[n].ask.parent].push_back(n);
  std::string text;
  const int best = tree.best();
  for (std::vector<std::pair<int, int>> stack = {{0, 0}}; !stack.empty();) {
    const auto [n, depth] = stack.back();
    stack.pop_back();
    const Node& node = tree.nodes[n];
    text += fmt::format("{}{:{}}{} {}", n == best ? '*' : ' ', "", 1 + 2 * std::min(depth, kDeepestIndent), n,
                        node.ask.action);
    if (node.proposal) text += fmt::format(" by {}", node.proposal->proposer);
    if (node.has_code()) text += fmt::format(" ({})", node.proposal->form);
    text += ": " + standing_text(tree, n);
    if (node.proposal && !node.proposal->note.empty()) text += fmt::format(" [{}]", node.proposal->note);
    text += "\n";
    for (const int child : children[n]) stack.emplace_back(child, depth + 1);
  }
  const Spent spent = tree.spent();
  return text +
         fmt::format("{} evaluations, {} tokens and {:.0f} s spent", spent.evaluations, spent.tokens, spent.seconds);
}

}  // namespace warpsmith::explore
