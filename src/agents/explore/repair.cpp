#include "agents/explore/repair.h"

#include <algorithm>
#include <cctype>

#include "verify/profile/tools.h"

namespace warpsmith {
namespace embedded {
std::string_view failure_patterns();
}

namespace explore {
namespace {

constexpr size_t kMostCauses = 4;

/// A failure without its numbers, which differ from one draw of the inputs, or one edit, to the next.
std::string failure_kind(const Result& result) {
  std::string kind = result.gate + result.reason.substr(0, result.reason.find("; out"));
  std::erase_if(kind, [](unsigned char c) { return std::isalpha(c) == 0; });
  return kind;
}

}  // namespace

bool wants_repair(const Tree& tree, int node) {
  const Node& failed = tree.nodes[node];
  // These gates catch cheating, which is no slip.
  if (!failed.rejected() || failed.result->gate == "own_work" || failed.result->gate == "timing") return false;
  if (failed.is_probe() || !failed.proposal->plans.empty() || tree.twin_of(node)) return false;
  if (std::ranges::any_of(tree.nodes, [&](const Node& other) { return other.ask.parent == node && !other.is_probe(); }))
    return false;
  int rounds = 0;
  for (int n = node; tree.nodes[n].ask.action == "repair"; n = tree.nodes[n].ask.parent) {
    const std::optional<Result>& earlier = tree.nodes[tree.nodes[n].ask.parent].result;
    if (++rounds == kRepairRounds || (earlier && failure_kind(*earlier) == failure_kind(*failed.result))) return false;
  }
  return true;
}

std::vector<std::string> known_causes(std::string_view reason) {
  constexpr std::string_view kSign = "? ";
  std::vector<std::string> causes;
  bool matches = false;
  for (const std::string_view line : profiling::lines_of(embedded::failure_patterns())) {
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with(kSign)) {
      matches = matches || reason.find(line.substr(kSign.size())) != std::string_view::npos;
      continue;
    }
    if (matches && causes.size() < kMostCauses) causes.emplace_back(line);
    matches = false;
  }
  return causes;
}

}  // namespace explore
}  // namespace warpsmith
