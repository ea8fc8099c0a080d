#pragma once

#include "bench/suite/record.h"
#include "verify/judge/timing.h"

namespace warpsmith::testing {

inline Verdict passing_verdict() {
  return {.level = "full",
          .gates = {{"values", GateResult::Status::Passed},
                    {"shapes", GateResult::Status::Passed},
                    {"own_work", GateResult::Status::Passed, "every launch is its own"}},
          .loose = true,
          .own_share = 1};
}

inline Record judged(const std::string& problem, const std::string& candidate, const Verdict& verdict) {
  Record record{.problem = problem, .candidate = candidate, .device = "H100", .baselines = {"eager"}, .form = "cuda"};
  set_verdict(record, to_json_text(verdict));
  return record;
}

/// Accepted, with a roofline of 10 microseconds and times that are certain to 1%.
inline Record timed(const std::string& problem, const std::string& candidate, double ours, double eager,
                    double compiled = 0) {
  const auto about = [](double value) { return Estimate{value, 0.99 * value, 1.01 * value}; };
  Timing timing{.microseconds = about(ours), .roofline_microseconds = 10};
  timing.baselines.push_back({"eager", about(eager), about(eager / ours)});
  if (compiled > 0) timing.baselines.push_back({"torch.compile", about(compiled), about(compiled / ours)});
  Verdict verdict = passing_verdict();
  verdict.timing = to_json_text(timing);
  Record record = judged(problem, candidate, verdict);
  if (compiled > 0) record.baselines.emplace_back("compile");
  return record;
}

/// Rejected at the gate with this place, after passing those before it.
inline Record rejected(const std::string& problem, const std::string& candidate, size_t gate = 0,
                       const std::string& detail = "3 of the 4 elements of out0 are wrong",
                       std::optional<double> error = 1e6, Failure code = Failure::None) {
  Verdict verdict = passing_verdict();
  verdict.loose = gate > 0;
  verdict.gates[gate] = {verdict.gates[gate].name, GateResult::Status::Failed, detail, error, "", {code}};
  verdict.own_share = gate == 2 ? std::optional(0.0) : std::nullopt;
  for (size_t later = gate + 1; later < verdict.gates.size(); ++later)
    verdict.gates[later] = {verdict.gates[later].name};
  return judged(problem, candidate, verdict);
}

}  // namespace warpsmith::testing
