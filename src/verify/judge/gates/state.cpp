#include <set>

#include "ir/support/text.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

/// Where each call moves an index on, enough to take it past the end of a short axis of the state.
int calls_in_a_row(const Instance& instance) {
  constexpr int64_t kFewest = 3;
  constexpr int64_t kLongestAxis = 64;
  int64_t calls = kFewest;
  for (const int input : instance.signature.updated) {
    for (const int64_t size : instance.signature.inputs[input].shape) {
      if (!instance.repeatable && size <= kLongestAxis) calls = std::max(calls, size + 2);
    }
  }
  return static_cast<int>(calls);
}

/// The end of a warm-up or of a period may be thousands of calls away, so the counters start just short of each.
void try_milestones(Session& session) {
  constexpr size_t kMostMilestones = 4;
  const Instance& instance = session.working_instance();
  const Signature& signature = instance.signature;
  std::set<int64_t> starts;
  int64_t longest = 0;
  for (const TensorSpec& spec : signature.inputs) {
    for (const int64_t size : spec.shape) longest = std::max(longest, size);
  }
  for (const int input : signature.updated) {
    if (!is_counter(signature, input) || instance.restarts(input)) continue;
    const std::vector<double>& counts = signature.rules[input].constants;
    for (const double count : counts) {
      const int64_t start = static_cast<int64_t>(count - counts.front()) - 2;
      // A counter that indexes must not start far outside what it indexes.
      if (start > 0 && (instance.repeatable || start < longest)) starts.insert(start);
    }
  }
  while (starts.size() > kMostMilestones) starts.erase(starts.begin());
  for (const int64_t start : starts) {
    Trial trial = session.trial(session.working());
    trial.earlier_calls = start;
    trial.calls = 5;
    session.require(trial);
  }
}

}  // namespace

/// Every trial of every gate compares the new state. What is left is state that moves on from call to call, and an
/// update so small that it is lost in the tolerance of the old value.
GateResult state(Session& session) {
  constexpr size_t kMostMadeTiny = 4;
  const Instance& instance = session.working_instance();
  const Signature& signature = instance.signature;
  if (signature.updated.empty()) return not_run("the reference changes no input, parameter or buffer");

  Trial in_a_row = session.trial(session.working(), session.problem().example_pattern);
  in_a_row.calls = calls_in_a_row(instance);
  const int calls = session.require(in_a_row).calls;
  try_milestones(session);
  std::vector<std::string> names;
  for (const int input : signature.updated) {
    names.push_back(signature.inputs[input].name);
    if (names.size() > kMostMadeTiny || !takes_patterns(signature, input)) continue;
    Trial trial = session.trial(session.working(), Pattern::Tiny);
    trial.focus = input;
    session.require(trial);
  }
  return session.passed(
      fmt::format("the new values of {}, over {} call{}", join(names), calls, calls == 1 ? "" : "s in a row"));
}

}  // namespace warpsmith::gates
