#include "agents/explore/loop.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "ir/support/system.h"

namespace warpsmith::explore {
namespace {

constexpr int kMostFaultsInARow = 6;
constexpr double kLongestWaitSeconds = 60;
constexpr int64_t kShortestReplyTokens = 256;

Budget less(Budget budget, const Spent& spent) {
  budget.seconds -= spent.seconds;
  if (budget.evaluations) *budget.evaluations -= spent.evaluations;
  if (budget.tokens) *budget.tokens -= spent.tokens;
  return budget;
}

std::string exhausted(const Budget& left) {
  if (left.evaluations.value_or(1) <= 0) return "the budget of evaluations is spent";
  if (left.tokens.value_or(1) <= 0) return "the budget of tokens is spent";
  return left.seconds <= 0 ? "the budget of time is spent" : "";
}

}  // namespace

Loop::Loop(Explorer& explorer, Evaluator& evaluator, Progress progress)
    : explorer_(explorer), evaluator_(evaluator), progress_(std::move(progress)) {
  explorer.run().claim();
}

void Loop::report(const std::string& line) const {
  if (progress_) progress_(line);
}

void Loop::judge(int node, bool final) {
  const Tree& tree = explorer_.tree();
  const Elapsed timer;
  const int twin = tree.twin_of(node).value_or(node);
  Result result;
  if (!final && twin != node && tree.nodes[twin].result) {
    result = *tree.nodes[twin].result;
  } else {
    report(fmt::format("judging node {}", node));
    result = evaluator_.evaluate(tree, node, final);
  }
  if (final && result.profile.empty()) result.profile = tree.nodes[node].result->profile;
  // Confirming the winner is no part of the budget.
  result.seconds = final ? 0 : timer.seconds();
  explorer_.run().add_result(node, result);
  report(fmt::format("node {}: {}", node, standing_text(tree, node)));
}

bool Loop::judge_pending(double seconds) {
  const Elapsed timer;
  for (const int node : explorer_.tree().pending(evaluator_.card())) {
    if (node > 0 && timer.seconds() >= seconds) return false;
    judge(node, false);
  }
  return true;
}

std::string Loop::consult(const Model& model, int node, const std::function<Budget()>& left) {
  for (int faults = 0;;) {
    const Budget budget = left();
    if (std::string reason = exhausted(budget); !reason.empty()) return reason;
    const Prompt prompt = explorer_.prompt(node, brevity_);
    const int64_t allowance = std::min(std::max(model.reply_tokens >> halvings_, kShortestReplyTokens),
                                       budget.tokens.value_or(INT64_MAX) - prompt.estimated_tokens());
    if (allowance < kShortestReplyTokens) {
      if (brevity_ == kBriefest) return "the budget of tokens has no room for another call";
      ++brevity_;
      continue;
    }
    report(fmt::format("asking {} for node {}", model.name, node));
    const Elapsed timer;
    const Completion got = model.complete(prompt, allowance, std::min(budget.seconds, model.seconds_per_call));
    using Status = Completion::Status;
    if (got.status == Status::Answered) {
      const int64_t tokens = got.tokens > 0 ? got.tokens : prompt.estimated_tokens() + std::ssize(got.text) / 3;
      explorer_.tell(
          {.text = got.text, .proposer = model.name, .ask = node, .tokens = tokens, .seconds = timer.seconds()}, false);
      if (!explorer_.tree().nodes[node].has_code())
        report(fmt::format("node {}: {}", node, standing_text(explorer_.tree(), node)));
      return "";
    }

    report(fmt::format("{} gave no answer: {}", model.name, got.text));
    std::string reason;
    if (got.status == Status::TooLong) {
      if (brevity_ == kBriefest && allowance == kShortestReplyTokens)
        reason = "the shortest prompt is too long for the model: " + got.text;
      // Some servers count the allowance against the context, so it shrinks too.
      brevity_ = std::min(brevity_ + 1, kBriefest);
      ++halvings_;
    } else if (timer.seconds() >= budget.seconds) {
      reason = "the budget of time is spent";
    } else if (++faults == kMostFaultsInARow) {
      reason = fmt::format("{} calls in a row failed, the last with: {}", faults, got.text);
    } else {
      const double backoff = std::min(std::ldexp(model.first_wait_seconds, faults - 1), kLongestWaitSeconds);
      const double wait = got.retry_after > 0 ? got.retry_after : backoff;
      if (wait >= budget.seconds - timer.seconds())
        reason = "the budget of time has no room to wait for the model: " + got.text;
      if (reason.empty()) std::this_thread::sleep_for(std::chrono::duration<double>(wait));
    }
    explorer_.run().add_waste({timer.seconds(), 0, got.status == Status::TimedOut ? prompt.estimated_tokens() : 0});
    if (!reason.empty()) return reason;
  }
}

std::string Loop::search(const Budget& budget, const Model* model) {
  const auto left = [&] { return less(budget, explorer_.tree().spent()); };
  while (true) {
    // What has been paid for is judged, whatever is left.
    judge_pending();
    std::string reason = exhausted(left());
    if (reason.empty() && model != nullptr) reason = consult(*model, explorer_.ask(1, false)[0], left);
    if (reason.empty() && model == nullptr && !explorer_.propose()) reason = "every plan within reach has been tried";
    if (!reason.empty()) return reason;
  }
}

std::string Loop::answer_probes(const Budget& budget, const Model& model) {
  const Tree& tree = explorer_.tree();
  const Elapsed timer;
  const int64_t wasted_before = tree.wasted.tokens;
  Spent spent;
  const auto left = [&] {
    return less(budget, {timer.seconds(), spent.evaluations, spent.tokens + tree.wasted.tokens - wasted_before});
  };
  for (const int node : tree.unanswered()) {
    if (!tree.nodes[node].is_probe()) continue;
    if (std::string reason = consult(model, node, left); !reason.empty()) return reason;
    ++spent.evaluations;
    spent.tokens += tree.nodes[node].proposal->tokens;
    judge_pending();
  }
  return "";
}

int Loop::conclude() {
  if (evaluator_.card() == kSimulator) return 0;
  std::set<int> confirmed = {0};
  while (confirmed.insert(explorer_.tree().best()).second) judge(explorer_.tree().best(), true);
  return explorer_.tree().best();
}

}  // namespace warpsmith::explore
