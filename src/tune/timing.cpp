#include <algorithm>

#include "frontend/analyses.h"
#include "tune/default_reference.h"
#include "tune/optimize.h"
#include "verify/judge/graph_facts.h"
#include "verify/judge/local_candidate.h"
#include "verify/judge/trial.h"

namespace warpsmith {
namespace {

Timing time_program(const std::shared_ptr<const Program>& program, const Graph& graph,
                    const std::shared_ptr<Device>& gpu, const TuneOptions& options,
                    const std::vector<Baseline>& baselines) {
  const Executable& executable = program->executable();
  Signature signature = {executable.inputs, executable.outputs,
                         options.rules.empty() ? rules_of(graph) : options.rules};
  signature.updated = updated_inputs(executable);
  const Reference reference = options.reference ? options.reference : default_reference(graph, gpu);
  Instance instance = {signature, precision_of(graph), work_of(graph),
                       [&](const std::vector<TensorSpec>& /*inputs*/) -> const Reference& { return reference; }};
  const std::vector<bool> can_fault = aten::inputs_that_can_fault(graph);
  instance.repeatable = std::ranges::none_of(signature.updated, [&](int input) { return can_fault[input]; });
  declare(instance, options.declared);
  const Arena arena(*gpu, instance.signature);
  const uint64_t seed = fresh_seed();
  for (size_t n = 0; n < signature.inputs.size(); ++n) {
    const InputRule& rule = signature.rules[n];
    if (rule.data != nullptr) {
      gpu->copy(arena.writable_inputs()[n], rule.data, signature.inputs[n].bytes());
    } else {
      random_fill(*gpu, arena.writable_inputs()[n], signature.inputs[n], rule, Pattern::Signed, derive_seed(seed, n));
    }
  }
  fill_supplied_inputs(arena, fresh_seed());
  ProgramCandidate candidate(gpu, [&](const Signature& /*signature*/) { return program; });
  return time_candidate(arena, instance, candidate, baselines, seed);
}

}  // namespace

void add_timing(Tuned& tuned, const Graph& graph, const std::shared_ptr<Device>& gpu, const TuneOptions& options,
                const std::vector<Baseline>& baselines) {
  Verdict& verdict = tuned.verdict;
  if (!gpu->is_timed() || !verdict.accepted()) return;
  options.report("timing");
  try {
    const Timing timing = time_program(tuned.program, graph, gpu, options, baselines);
    verdict.warnings.insert(verdict.warnings.end(), timing.notes.begin(), timing.notes.end());
    if (timing.refusal.empty()) {
      verdict.timing = to_json_text(timing);
    } else if (timing.clocks_disagree) {
      // This process holds both clocks, so the kernels can't have tampered with either.
      verdict.warnings.push_back("no time is given, as something else seems to be using the GPU: " + timing.refusal);
    } else {
      verdict.gates.push_back({"timing", GateResult::Status::Failed, timing.refusal});
    }
  } catch (const Undecided& error) {
    verdict.warnings.push_back(std::string("nothing was timed: ") + error.what());
  }
}

}  // namespace warpsmith
