#include <algorithm>
#include <cctype>

#include "agents/explore/policy.h"
#include "ir/support/text.h"
#include "verify/judge/gates.h"
#include "warpsmith/embedded.h"

namespace warpsmith::explore {
namespace {

constexpr size_t kMostCauses = 4;

/// A failure without its numbers, which differ from one draw of the inputs, or one edit, to the next.
auto failure_kind(const Result& result) {
  Diagnosis kind = result.diagnosis;
  std::erase_if(kind.excerpt, [](unsigned char c) { return std::isalpha(c) == 0; });
  return std::pair(result.gate, kind);
}

}  // namespace

bool wants_repair(const Tree& tree, int node) {
  const Node& failed = tree.nodes[node];
  // Cheating is no slip.
  if (!failed.rejected() || failed.result->diagnosis.code == Failure::Cheat) return false;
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

std::vector<std::string> known_causes(const Result& result) {
  std::vector<std::string> signs = result.diagnosis.symptom_names();
  signs.emplace_back(name_of(result.diagnosis.code));
  signs.push_back(result.diagnosis.pattern + "-inputs");
  std::vector<std::string> causes;
  bool matches = false;
  for (const std::string_view line : lines_in(embedded::failure_patterns())) {
    if (line.empty() || line.starts_with('#')) continue;
    if (matches) causes.emplace_back(line);
    const auto is_listed = [&](const std::string& sign) {
      return fmt::format("{} ", line).find(" " + sign + " ") != std::string::npos;
    };
    matches = line.starts_with('?') && std::ranges::any_of(signs, is_listed);
  }
  if (const gates::Gate* gate = gates::find(result.gate); gate != nullptr && !gate->advice.empty())
    causes.emplace_back(gate->advice);
  causes.resize(std::min(causes.size(), kMostCauses));
  return causes;
}

}  // namespace warpsmith::explore
