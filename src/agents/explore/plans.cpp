#include "agents/explore/plans.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <set>

#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/error.h"
#include "ir/support/hash.h"
#include "ir/support/parallel.h"
#include "ir/support/text.h"
#include "verify/profile/profile.h"

namespace warpsmith::explore {
namespace {

// A plan's score is in the units of a reward: it starts as the logarithm of the cost model's speedup.
constexpr double kLikenessDistance = 2;
constexpr double kUnknownBonus = 0.1;
constexpr double kSkillBonus = 0.1;
constexpr double kWrongStageCost = 0.2;
constexpr double kNoise = 0.05;

uint64_t hash_of(schedule::Kernel kernel) {
  kernel.name = kernel.note = "";
  return hash_text(warpsmith::to_text(kernel));
}

}  // namespace

PlanSpace::PlanSpace(Planning planning, const Target& target)
    : planning_(std::move(planning)), traits_(planning_.tasks.size()), kernels_(traits_.size()) {
  parallel_for(traits_.size(), [&](size_t t) {
    const Planning::Task& task = planning_.tasks[t];
    for (const Plan& plan : task.plans) {
      traits_[t].push_back(skills::traits_of(planning_.region(task), plan, target));
      Kernels& kernels = kernels_[t].emplace_back();
      for (const Plan::Step& step : plan.steps) kernels.push_back(hash_of(step.kernel));
    }
  });
}

PlanSpace::Choice PlanSpace::choice_of(const Proposal& proposal) const {
  Choice choice(planning_.tasks.size());
  if (proposal.plans.empty()) return choice;
  const std::lock_guard lock(mutex_);
  const uint64_t text = hash_text(proposal.text);
  if (choices_.contains(text)) return choices_[text];
  const Schedule schedule = parse_schedule(proposal.text);
  std::map<std::string, uint64_t> hashes;
  for (const schedule::Kernel& kernel : schedule.kernels) hashes[kernel.name] = hash_of(kernel);
  Kernels rest;
  for (const schedule::Launch& launch : schedule.launches) rest.push_back(hashes[launch.kernel]);
  for (const int t : planning_.task_of_part) {
    const auto found = std::ranges::find_if(
        kernels_[t], [&](const Kernels& own) { return std::ranges::mismatch(own, rest).in1 == own.end(); });
    if (found == kernels_[t].end()) break;
    choice[t] = found - kernels_[t].begin();
    rest.erase(rest.begin(), rest.begin() + std::ssize(*found));
  }
  return choices_[text] = choice;
}

Proposal PlanSpace::proposal_of(const Choice& choice) const {
  Proposal proposal{.form = "schedule"};
  std::vector<const Plan*> plans;
  for (const int task : planning_.task_of_part) {
    plans.push_back(&planning_.tasks[task].plans[choice[task]]);
    proposal.plans.push_back(plans.back()->description());
  }
  proposal.text = to_text(assemble(planning_.fusion, plans, planning_.target));
  return proposal;
}

Proposal PlanSpace::changed(const Choice& before, size_t task, size_t plan) const {
  Choice choice = before;
  choice[task] = plan;
  Proposal proposal = proposal_of(choice);

  proposal.note = fmt::format("region {}: {}", task + 1, planning_.tasks[task].plans[plan].method());
  proposal.facts = traits_[task][before[task]];
  proposal.skill = skills::tactic_for(skills::step_between(proposal.facts, traits_[task][plan]));
  return proposal;
}

std::string PlanSpace::menu(const Proposal& current, size_t most) const {
  const Choice choice = choice_of(current);
  std::string text;
  for (size_t t = 0; t < choice.size(); ++t) {
    const Planning::Task& task = planning_.tasks[t];
    text += fmt::format("region {}, the {}:\n", t + 1, summary(planning_.region(task)));
    for (size_t p = 0; p < task.plans.size(); ++p) {
      if (p >= std::max<size_t>(most / choice.size(), 3) && p != choice[t]) continue;
      text += fmt::format("  plan {}{}: {} (estimate {:.3g} us)\n", p + 1, p == choice[t] ? ", in use" : "",
                          task.plans[p].method(), task.plans[p].estimate);
    }
  }
  return text;
}

Proposal PlanSpace::advised(const Proposal& current, std::string_view advice) const {
  Choice choice = choice_of(current);
  std::optional<Proposal> proposal;
  for (const std::string_view line : lines_in(advice)) {
    size_t task = 0;
    size_t plan = 0;
    if (std::sscanf(std::string(line).c_str(), " region %9zu: plan %9zu", &task, &plan) != 2) continue;
    if (task < 1 || task > choice.size()) fail("there is no region {}; the last is {}", task, choice.size());
    if (plan < 1 || plan > traits_[task - 1].size())
      fail("region {} has no plan {}; its last is {}", task, plan, traits_[task - 1].size());
    proposal = changed(choice, task - 1, plan - 1);
    choice[task - 1] = plan - 1;
  }
  if (!proposal) fail("a choice is a line such as `region 1: plan 7`");
  return *proposal;
}

double PlanSpace::outlook(const Tree& tree, const Choice& choice) const {
  const auto estimate_of = [&](const Choice& plans) {
    double total = 0;
    for (size_t t = 0; t < plans.size(); ++t)
      total += planning_.tasks[t].count * planning_.tasks[t].plans[plans[t]].estimate;
    return total;
  };
  const double root = estimate_of(choice_of(plans_at(tree, 0)));
  double surprise = 0;
  double evidence = 0;
  for (int n = 0; n < tree.size(); ++n) {
    if (!tree.nodes[n].works() || tree.nodes[n].proposal->plans.empty()) continue;
    const Choice timed = choice_of(*tree.nodes[n].proposal);
    double distance = 0;
    for (size_t t = 0; t < choice.size(); ++t)
      distance += skills::step_between(traits_[t][timed[t]], traits_[t][choice[t]]).distance;
    const double likeness = std::exp(-distance / kLikenessDistance);
    surprise += likeness * (tree.reward(n) - std::log(root / estimate_of(timed)));
    evidence += likeness;
  }
  return (surprise + kUnknownBonus) / (evidence + 1);
}

std::optional<Proposal> PlanSpace::propose(const Tree& tree, const Ask& ask, const skills::Library* library) const {
  std::set<Choice> tried;
  for (const Node& node : tree.nodes) {
    if (node.proposal && !node.proposal->plans.empty()) tried.insert(choice_of(*node.proposal));
  }
  const Choice parent = choice_of(plans_at(tree, ask.parent));
  const auto estimate = [&](size_t t, size_t p) {
    return planning_.tasks[t].count * planning_.tasks[t].plans[p].estimate;
  };
  double total = 0;
  for (size_t t = 0; t < parent.size(); ++t) total += estimate(t, parent[t]);

  const bool blind = tree.settings.policy == "random";
  skills::Query query = query_about(tree, ask.parent, true);
  std::optional<std::pair<size_t, size_t>> chosen;
  double best = -INFINITY;
  for (size_t t = 0; t < parent.size(); ++t) {
    query.facts = traits_[t][parent[t]];
    const std::vector<skills::Skill> offered = library != nullptr ? library->find(query) : std::vector<skills::Skill>();
    Choice choice = parent;
    for (choice[t] = 0; choice[t] < traits_[t].size(); ++choice[t]) {
      // Plans that come to the same kernels count as the first of them.
      const auto own = kernels_[t].begin() + choice[t];
      if (tried.contains(choice) || std::find(kernels_[t].begin(), own, *own) != own) continue;
      const skills::Step step = skills::step_between(query.facts, traits_[t][choice[t]]);
      const uint64_t draw = mix(mix(tree.settings.seed, tree.size()), mix(t, choice[t]));
      double score = kNoise * 0x1p-64 * static_cast<double>(draw);
      if (!step.trait.empty() && std::ranges::count(offered, step.name(), &skills::Skill::step) > 0)
        score += kSkillBonus;
      if (!blind) {
        score += std::log(estimate(t, parent[t]) / estimate(t, choice[t])) + outlook(tree, choice);
        // The costliest regions come first.
        score += kSkillBonus * std::log(estimate(t, parent[t]) / total);
        if (!ask.stage.empty() && step.structural != (ask.stage == "structure")) score -= kWrongStageCost;
      }
      if (score <= best) continue;
      best = score;
      chosen = {t, choice[t]};
    }
  }
  if (!chosen) return std::nullopt;
  Proposal proposal = changed(parent, chosen->first, chosen->second);
  proposal.proposer = "built-in";
  return proposal;
}

const Proposal& plans_at(const Tree& tree, int node) {
  while (node > 0 && tree.nodes[node].proposal->plans.empty()) node = tree.nodes[node].ask.parent;
  return *tree.nodes[node].proposal;
}

skills::Query query_about(const Tree& tree, int node, bool with_profile) {
  const Node& about = tree.at(node);
  skills::Query query{.facts = tree.brief.facts, .after = about.proposal->skill, .problem = tree.brief.key};
  for (const std::string& plan : plans_at(tree, node).plans) query.text += plan.substr(0, plan.find(';')) + "\n";
  query.text += tree.brief.name + "\n";
  if (!with_profile || !about.result || about.result->profile.empty()) return query;
  const Profile found = parse_profile(about.result->profile);
  query.text += "bound by " + found.bound;
  for (const Profile::Finding& finding : found.findings)
    query.text += fmt::format("\n{} {} {}", finding.analysis, finding.evidence, finding.remedy);
  return query;
}

}  // namespace warpsmith::explore
