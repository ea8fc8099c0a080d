#include "verify/judge/judge.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"
#include "verify/judge/declarations.h"
#include "verify/judge/gates.h"

namespace warpsmith {
namespace {

/// Runs one gate, whose failure may belong to another. False if judging must stop.
bool run_gate(Session& session, const gates::Gate& gate) {
  std::vector<GateResult>& results = session.verdict().gates;
  const auto record = [&](std::string_view name, GateResult result) {
    result.name = name;
    *std::ranges::find(results, name, &GateResult::name) = std::move(result);
  };
  try {
    record(gate.name, gate.run(session));
    return true;
  } catch (const GateFailure& failure) {
    record(failure.gate.empty() ? gate.name : failure.gate,
           {"", GateResult::Status::Failed, failure.detail, failure.error, failure.counterexample, failure.diagnosis});
  } catch (const Undecided& error) {
    record(gate.name,
           {.status = GateResult::Status::Undecided, .detail = error.what(), .diagnosis = diagnosis_of(error)});
  }
  return false;
}

void check_options(const JudgeOptions& options) {
  gates::check_instruction_names(options.required_instructions);
  if (!(options.tolerance_scale > 0 && std::isfinite(options.tolerance_scale)))
    fail("the tolerance's scale must be above zero");
  if (!(options.least_own_share >= 0 && options.least_own_share <= 1)) fail("a share of own work must be from 0 to 1");
  if (options.level == Level::Quick && (!options.required_instructions.empty() || options.least_own_share > 0)) {
    fail("the quick level does not check a candidate's own work; use the full level");
  }
}

}  // namespace

Verdict judge(const std::shared_ptr<Device>& device, const Problem& problem, const Submission& submission,
              const JudgeOptions& options) {
  check_options(options);
  Verdict verdict{
      .problem = problem.name,
      .candidate = submission.name,
      .level = options.level == Level::Quick ? "quick" : "full",
      .device = device->simulated() ? device->name() : fmt::format("{} ({})", device->name(), device->target().name),
      .domain = submission.domain.text,
      .seed = options.seed.value_or(fresh_seed()),
      .tolerance_scale = options.tolerance_scale};
  if (device->simulated()) {
    verdict.simulated = !submission.domain.python ? "every block of every launch ran on the simulator"
                        : submission.domain.interpreted
                            ? "its Triton kernels ran on the simulator, and the rest on the CPU"
                            : "the candidate ran on the CPU";
  }
  for (const gates::Gate& gate : gates::all()) {
    const char* reason =
        gate.level > options.level ? "the quick level leaves it out" : "judging stopped before its end";
    verdict.gates.push_back({std::string(gate.name), GateResult::Status::NotRun, reason});
  }
  device->synchronize();
  Session session(device, problem, submission, options, verdict);
  if (options.fixed_shapes || session.is_supplied()) verdict.domain = "the example's shapes only";
  if (device->simulated() && session.working() != session.space().example()) {
    verdict.simulated += ", mostly at shapes smaller than the problem's";
  }
  for (const gates::Gate& gate : gates::all()) {
    if (gate.level > options.level) continue;
    if (options.progress) options.progress(std::string(gate.name));
    if (!run_gate(session, gate)) break;
  }
  if (const auto& declared = session.working_instance().signature.declared) verdict.domain += "; " + declared->text();
  return verdict;
}

Replayed replay(const std::shared_ptr<Device>& device, const Problem& problem, const Submission& submission,
                std::string_view counterexample, double tolerance_scale) {
  const auto [trial, inputs_digest] = parse_trial(counterexample);
  const auto same_rank = [](const Extents& given, const Extents& own) {
    return given.size() == own.size() && std::ranges::all_of(given, [](int64_t size) { return size >= 0; });
  };
  if (!std::ranges::equal(trial.shapes, problem.example, same_rank) ||
      (!trial.whole.empty() && !std::ranges::equal(trial.whole, problem.example, same_rank)))
    fail("the counterexample is not for {}", problem.name);
  const JudgeOptions options = {.fixed_shapes = true, .tolerance_scale = tolerance_scale};
  check_options(options);
  Verdict unused;
  Session session(device, problem, submission, options, unused);
  const Observation seen = session.run(trial, {.watch_closely = true, .patient = true});
  if (seen.skipped) fail<Undecided>("the counterexample can't be run: {}", *seen.skipped);
  return {seen.inputs_digest == inputs_digest, seen.failed() ? session.failure_text(trial, seen) : ""};
}

}  // namespace warpsmith
