#include "judge/gates.h"
#include "support/text.h"

namespace warpsmith::gates {

/// Every trial of every gate compares the new state. What is left is state that moves on from call to call, and an
/// update so small that it is lost in the tolerance of the old value.
GateResult state(Session& session) {
  constexpr int kCallsInARow = 3;
  constexpr size_t kMostMadeTiny = 4;
  const Instance& instance = session.working_instance();
  const Signature& signature = instance.signature;
  if (signature.updated.empty()) return not_run("the reference changes no input, parameter or buffer");

  Trial in_a_row = session.trial(session.working(), session.problem().example_pattern);
  // On a GPU, an index that has moved past its tensor would spoil the reference's context.
  in_a_row.calls = instance.repeatable || session.device().simulated() ? kCallsInARow : 1;
  session.require(in_a_row);
  std::vector<std::string> names;
  for (const int input : signature.updated) {
    names.push_back(signature.inputs[input].name);
    if (names.size() > kMostMadeTiny || !takes_patterns(signature, input)) continue;
    Trial trial = session.trial(session.working(), Pattern::Tiny);
    trial.focus = input;
    session.require(trial);
  }
  return session.passed(fmt::format("the new values of {}, over {} call{}", join(names), in_a_row.calls,
                                    in_a_row.calls == 1 ? "" : "s in a row"));
}

}  // namespace warpsmith::gates
