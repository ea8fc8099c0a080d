#include "agents/explore/explorer.h"

#include <algorithm>
#include <cmath>

#include "agents/explore/policy.h"
#include "agents/explore/reply.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/store/store.h"
#include "verify/judge/verdict.h"
#include "verify/profile/profile.h"

namespace warpsmith::explore {
namespace {

/// What a profile shows of any kind of candidate: its launches, and the shape of its largest.
skills::Facts facts_in(const Profile& profile) {
  if (profile.kernels.empty()) return {};
  const Profile::Kernel largest =
      std::ranges::max(profile.kernels, {}, [](const Profile::Kernel& each) { return each.blocks * each.threads; });
  skills::Facts facts = {{"blocks", largest.blocks}, {"threads", largest.threads}};
  for (const Profile::Kernel& each : profile.kernels) facts["launches"] += each.launches;
  return facts;
}

constexpr int kMostAsksAtOnce = 256;
constexpr size_t kKeptReplyBytes = 2000;
constexpr size_t kKeptEditBytes = 1600;

/// A repair is the same attempt as the node that it fixes.
const Proposal& first_attempt(const Tree& tree, int node) {
  while (tree.nodes[node].ask.action == "repair") node = tree.nodes[node].ask.parent;
  return *tree.nodes[node].proposal;
}

std::optional<skills::Trial> trial_of(const Tree& tree, int n) {
  const Node& node = tree.nodes[n];
  if (!node.result || node.result->card == kSimulator || tree.twin_of(n) || tree.settings.objective != "time")
    return std::nullopt;
  const Proposal& attempt = first_attempt(tree, n);
  const int anchor = tree.anchor(n);
  const Node& before = tree.nodes[anchor];
  const bool measured = node.result->speedup && (anchor == 0 || before.result->speedup);
  if (attempt.skill.empty() || !(measured || node.rejected())) return std::nullopt;
  skills::Trial trial{attempt.skill, first_attempt(tree, anchor).skill, tree.brief.key, node.result->card,
                      attempt.facts};
  if (node.rejected()) {
    trial.failure = node.result->gate;
    return trial;
  }
  trial.gain = std::exp(tree.reward(n) - tree.reward(anchor));
  if (attempt.plans.empty()) {
    const bool same_form = before.proposal->form == node.proposal->form;
    trial.intent = attempt.note;
    trial.edit = changed_lines(same_form ? before.proposal->text : "", node.proposal->text, kKeptEditBytes);
  }
  return trial;
}

/// A node that was stopped before the judge, or after it, has a verdict of one gate.
std::string verdict_of(const Tree& tree, int n, const Result& result) {
  if (!result.verdict.empty() || (result.outcome != "rejected" && result.outcome != "undecided")) return result.verdict;
  const auto status = result.outcome == "rejected" ? GateResult::Status::Failed : GateResult::Status::Undecided;
  return to_json_text(Verdict{
      .problem = tree.brief.name,
      .candidate = fmt::format("node {}", n),
      .level = "full",
      .device = result.card,
      .gates = {{result.gate.empty() ? "values" : result.gate, status, result.reason, {}, "", result.diagnosis}}});
}

Store::Candidate candidate_of(const Tree& tree, int n) {
  const Proposal& proposal = *tree.nodes[n].proposal;
  const Result result = tree.nodes[n].result.value_or(Result{});
  const std::string verdict = verdict_of(tree, n, result);
  return {.name = fmt::format("node {}", n),
          .form = proposal.form,
          .text = proposal.text,
          .failure = proposal.failure.empty() ? result.reason : proposal.failure,
          .microseconds = result.microseconds,
          .estimate = result.estimate,
          .outcome = verdict.empty() ? "" : result.outcome,
          .verdict = verdict,
          .action = tree.nodes[n].ask.action,
          .proposer = proposal.proposer,
          .note = proposal.note,
          .profile = result.profile,
          .tokens = proposal.tokens,
          .speedup = result.speedup};
}

}  // namespace

const PlanSpace* Explorer::plans() {
  if (!plans_ && !tree().brief.graph.empty()) {
    const Graph graph = parse_graph(tree().brief.graph, "the run's graph");
    plans_ = std::make_shared<const PlanSpace>(plan_graph(graph, tree().target), tree().target);
  }
  return plans_.get();
}

skills::Facts Explorer::facts_at(int node) const {
  const Proposal& proposal = *tree().nodes[node].proposal;
  skills::Facts facts = tree().brief.facts;
  if (proposal.form == "schedule" && tree().nodes[node].works())
    facts.merge(skills::traits_of(parse_schedule(proposal.text), tree().target));
  if (const std::optional<Result>& result = tree().nodes[node].result; result && !result->profile.empty())
    facts.merge(facts_in(parse_profile(result->profile)));
  return facts;
}

int Explorer::add_ask(Ask ask) {
  if (!tree().at(ask.parent).has_code()) fail("node {} has no code to go on from", ask.parent);
  if (tree().settings.skills && (ask.feedback & kSkills) != 0 && ask.action != "repair") {
    skills::Query query = query_about(tree(), ask.parent, (ask.feedback & kProfile) != 0);
    query.facts = facts_at(ask.parent);
    for (const skills::Skill& skill : library_->find(query)) ask.skills.push_back(skill.name);
  }
  return run_.add_ask(ask);
}

std::vector<int> Explorer::ask(int count, bool with_probes) {
  if (count < 1 || count > kMostAsksAtOnce)
    fail("from 1 to {} asks can be made at once, not {}", kMostAsksAtOnce, count);
  std::vector<int> asks;
  run_.exclusively([&] {
    asks = tree().unanswered();
    std::erase_if(asks, [&](int n) { return !with_probes && tree().nodes[n].is_probe(); });
    while (std::ssize(asks) < count) asks.push_back(add_ask(next_ask(tree(), true)));
  });
  asks.resize(count);
  return asks;
}

Prompt Explorer::prompt(int node, int brevity) { return prompt_for(tree(), node, plans(), *library_, brevity); }

Proposal Explorer::proposal_from(const Answer& answer, int parent) {
  const Reply reply = answer.form.empty() ? read_reply(answer.text) : Reply{answer.form, answer.text};
  Proposal proposal{.form = reply.form, .text = reply.text, .failure = reply.failure};
  try {
    if (reply.form == "edit") {
      proposal.form = tree().nodes[parent].proposal->form;
      proposal.text = apply_edits(tree().nodes[parent].proposal->text, reply.text);
    } else if (reply.form == "choice") {
      if (plans() == nullptr) fail("the compiler has no plans for a Triton kernel");
      proposal = plans()->advised(plans_at(tree(), parent), reply.text);
    }
  } catch (const InputError& error) {
    proposal = {.failure = error.what()};
  }
  if (!proposal.failure.empty()) proposal.reply = answer.text.substr(0, kKeptReplyBytes);
  if (!answer.note.empty() || !reply.note.empty()) proposal.note = answer.note.empty() ? reply.note : answer.note;
  if (proposal.plans.empty()) {
    proposal.skill = answer.skill.empty() ? reply.skill : skill_name(answer.skill);
    if (!proposal.skill.empty()) proposal.facts = facts_at(parent);
  }
  proposal.proposer = answer.proposer;
  proposal.tokens = answer.tokens;
  proposal.seconds = answer.seconds;
  return proposal;
}

int Explorer::tell(const Answer& answer, bool strict) {
  if (answer.ask && answer.parent) fail("an answer is for an ask or from a parent, and not both");
  std::optional<int> node = answer.ask;
  run_.exclusively([&] {
    if (const std::vector<int> open = tree().unanswered(); !node && !answer.parent && !open.empty()) node = open[0];
    if (node && tree().at(*node).proposal) fail("ask {} has been answered already", *node);
    Ask ask = node ? tree().nodes[*node].ask : next_ask(tree(), true);
    if (answer.parent) {
      if (!tree().at(*answer.parent).has_code()) fail("node {} has no code to go on from", *answer.parent);
      ask = {.parent = *answer.parent, .action = tree().nodes[*answer.parent].rejected() ? "repair" : "improve"};
    }
    const Proposal proposal = proposal_from(answer, ask.parent);
    if (strict && !proposal.failure.empty()) throw InputError(proposal.failure);
    if (!node) node = run_.add_ask(ask);
    run_.add_proposal(*node, proposal);
  });
  return *node;
}

std::optional<int> Explorer::propose() {
  if (plans() == nullptr) fail("the built-in proposer has no plans for a Triton kernel; it takes a model or an agent");
  std::optional<int> node;
  run_.exclusively([&] {
    const Ask ask = next_ask(tree(), false);
    const std::optional<Proposal> proposal =
        plans()->propose(tree(), ask, tree().settings.skills ? library_.get() : nullptr);
    if (!proposal) return;
    node = run_.add_ask(ask);
    run_.add_proposal(*node, *proposal);
  });
  return node;
}

void record(const Tree& tree) {
  Store store(store_path(cache_directory()));
  std::vector<Store::Candidate> candidates;
  std::vector<int> places(tree.size());
  for (int n = 0; n < tree.size(); ++n) {
    if (!tree.nodes[n].proposal) continue;
    places[n] = static_cast<int>(candidates.size());
    candidates.push_back(candidate_of(tree, n));
    if (n == 0) continue;
    candidates.back().parent = places[tree.nodes[n].ask.parent];
    if (const std::optional<skills::Trial> trial = trial_of(tree, n))
      store.add_skill_trial(fmt::format("{} {}", tree.key, n), to_json_text(*trial));
  }
  store.add({.command = "search",
             .problem = tree.brief.name,
             .problem_key = tree.brief.key,
             .device = tree.nodes[0].result ? tree.nodes[0].result->card : "",
             .key = tree.key,
             .source = tree.brief.source.empty() ? tree.brief.graph : tree.brief.source},
            candidates);
}

}  // namespace warpsmith::explore
