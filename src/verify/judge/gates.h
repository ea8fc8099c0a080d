#pragma once

#include <span>

#include "verify/judge/session.h"

/// A gate is one function in a file of gates/, and one row of the list in gates.cpp. It returns a pass or the reason
/// that it did not run, and throws a GateFailure or Undecided otherwise.
namespace warpsmith::gates {

struct Gate {
  enum Passes : uint8_t { Forward, AlsoBackward };

  std::string_view name;
  GateResult (*run)(Session&);
  Level level;              // the lowest that has it
  Passes passes;            // AlsoBackward has `gradients` run it again
  Failure failure;          // the code of a failure that has none of its own. A cheat earns nothing and gets no repair
  std::string_view advice;  // for the repair of whatever fails here
};

/// In the order in which they run.
std::span<const Gate> all();
/// Null for a step outside the judge, such as a search's "compile".
const Gate* find(std::string_view name);

inline GateResult not_run(std::string reason) { return {.detail = std::move(reason)}; }
inline GateResult needs_patterns() {
  return not_run("the problem draws its own inputs, and these patterns are none of them");
}
inline GateResult passed(std::string detail) {
  return {.status = GateResult::Status::Passed, .detail = std::move(detail)};
}

/// An InputError unless `own_work` knows every name.
void check_instruction_names(const std::vector<std::string>& names);

}  // namespace warpsmith::gates
