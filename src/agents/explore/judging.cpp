#include "agents/explore/judging.h"

#include <algorithm>

#include "compiler/codegen/generate.h"
#include "compiler/schedule/cost.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/worker.h"
#include "verify/check/check.h"
#include "verify/devices/simulated_launch.h"
#include "verify/judge/graph_facts.h"
#include "verify/profile/profile.h"

namespace warpsmith::explore {
namespace {

/// Ratios that noise does not reach: of two times in one race, and of two readings of the card's energy.
constexpr double kClearInRace = 1.02;
constexpr double kClearInEnergy = 1.04;
/// The card's counter moves about ten times a second, so a shorter reading is too coarse to compare.
constexpr double kSecondsForEnergy = 3;

/// Past these, the gates would keep the simulator for many minutes.
constexpr int64_t kMostSimulatedBytes = int64_t{4} << 20;
constexpr double kMostSimulatedFlops = 1e8;
/// A sample of blocks needs all the tensors on the host.
constexpr int64_t kMostSampledBytes = int64_t{1} << 30;
constexpr uint64_t kBlocksForHazards = 4;
constexpr uint64_t kStepsForHazards = 4'000'000;

CandidateFile file_of(const Tree& tree, int node) {
  const Proposal& proposal = *tree.nodes[node].proposal;
  const char* suffix = proposal.form == "cuda"     ? "cu"
                       : proposal.form == "ptx"    ? "ptx"
                       : proposal.form == "glsl"   ? "comp"
                       : proposal.form == "python" ? "py"
                                                   : "txt";
  return {fmt::format("node{}.{}", node, suffix), proposal.text};
}

double estimate_of(const Schedule& schedule, const Target& target) {
  return sum_over(schedule.launches, [&](const schedule::Launch& launch) {
    const auto kernel = std::ranges::find(schedule.kernels, launch.kernel, &schedule::Kernel::name);
    return schedule::estimate(*kernel, target).microseconds;
  });
}

void set_outcome(Result& result, std::string gate, std::string reason, Diagnosis diagnosis) {
  const char* outcome = diagnosis.code == Failure::None      ? "accepted"
                        : diagnosis.code == Failure::Unknown ? "undecided"
                                                             : "rejected";
  result = {result.card, outcome, std::move(gate), std::move(reason), std::move(diagnosis)};
}

}  // namespace

Brief brief_of(const Problem& problem, std::string name, std::string source, std::string graph, std::string ported) {
  const Instance example = example_of(problem);
  Brief brief{std::move(name), "", std::move(source), "", std::move(graph)};
  brief.ported = std::move(ported);
  const auto list = [&](const std::vector<TensorSpec>& specs, std::string_view prefix) {
    for (size_t n = 0; n < specs.size(); ++n) {
      const std::string place = fmt::format("{}{}", prefix, n);
      brief.tensors +=
          fmt::format("- {}{}: {}, contiguous\n", place,
                      specs[n].name == place ? "" : fmt::format(" ({})", specs[n].name), specs[n].type_text());
    }
  };
  list(example.signature.inputs, "in");
  list(example.signature.outputs, "out");
  std::string content = brief.source.empty() ? brief.graph : brief.source;
  std::erase(content, '\r');
  brief.key = digest(content + brief.tensors);
  brief.facts["products"] = example.work.gemm_flops > 0 ? 1 : 0;
  if (!brief.graph.empty()) brief.facts["folds"] = example.precision.reduction_length > 1 ? 1 : 0;
  return brief;
}

Executable executable_of(const CandidateFile& file, const Problem& problem, const Target& target) {
  if (std::ranges::none_of(std::array{".cu", ".ptx", ".comp", ".glsl"},
                           [&](auto end) { return file.name.ends_with(end); })) {
    Executable generated = generate(parse_schedule(file.text, file.name), target, Sources::Single);
    candidate_text(generated, problem);
    return generated;
  }
  const LaunchLines lines(source_named(file.name, file.text));
  Signature signature = example_of(problem).signature;
  if (!lines.admits(signature.inputs, signature.outputs))
    fail_with({.symptoms = {Symptom::Domain}}, "the domain of {} ({}) does not hold the inputs of {}", file.name,
              join(lines.requirements(), " and "), problem.name);
  lines.lay_out(signature.inputs, signature.outputs);
  return lines.bind(signature.inputs, signature.outputs, target);
}

void JudgingEvaluator::plant(Run& run, const Proposal& root) const {
  if (const Tree& tree = run.tree(); !tree.nodes.empty()) {
    const std::string had = tree.nodes[0].result ? tree.nodes[0].result->card : "";
    if (card() == kSimulator ? !had.empty() : had == card() && tree.nodes[0].proposal->text == root.text) return;
  }
  const Target& target = bench_.device->target();
  try {
    if (root.form == "schedule") executable_of({"the compiler's schedule", root.text}, bench_.problem, target);
  } catch (const InputError& error) {
    fail("{} can't be searched, as the compiler and the judge see different tensors in it: {}", bench_.problem.name,
         error.what());
  }
  run.set_root(target, roofline(example_.work, target).microseconds(), root);
}

CandidateFile JudgingEvaluator::judged_file(const Tree& tree, int node) const {
  CandidateFile file = file_of(tree, node);
  if (tree.nodes[node].proposal->form == "schedule")
    file.text = candidate_text(executable_of(file, bench_.problem, bench_.device->target()), bench_.problem);
  if (tree.nodes[node].proposal->form == "python") file.setup = bench_.python_setup;
  return file;
}

Result JudgingEvaluator::evaluate(const Tree& tree, int node, bool final) {
  const Proposal& proposal = *tree.nodes[node].proposal;
  const Target& target = bench_.device->target();
  const bool simulated = bench_.device->simulated();
  // The compiler's own work is only timed until it wins. Energy is measured only by the judge.
  const bool trusted = !proposal.plans.empty() && !final && (simulated || tree.settings.objective == "time");
  Result result{.card = card(), .outcome = "unverified"};
  std::optional<Executable> executable;
  try {
    if (proposal.form != "python") executable = executable_of(file_of(tree, node), bench_.problem, target);
    if (!trusted) {
      judge_in_full(tree, node, executable, result);
    } else if (bench_.device->is_timed()) {
      race_with_root(tree, *executable, result);
    }
  } catch (const InputError& error) {
    set_outcome(result, "compile", error.what(), diagnosis_of(error, Failure::Malformed));
    return result;
  } catch (const Error& error) {
    // One candidate that can't be judged must not hold the run up for ever.
    if (node == 0) throw;
    set_outcome(result, "", error.what(), {Failure::Unknown, diagnosis_of(error).symptoms});
    return result;
  }
  // A GPU shows a race only by luck, and does not say where a fault was.
  if (executable && !trusted && result.gate != "compile" &&
      (simulated ? result.outcome == "undecided" : final || result.outcome == "rejected"))
    look_for_hazards(*executable, result);
  if (result.outcome == "rejected" || final) return result;
  if (proposal.form == "schedule") result.estimate = estimate_of(parse_schedule(proposal.text), target);
  if (!trusted || node == 0 || result.faster) result.profile = profile_of(tree, node, std::move(executable), result);
  return result;
}

std::string JudgingEvaluator::profile_of(const Tree& tree, int node, std::optional<Executable> executable,
                                         const Result& result) const {
  const Proposal& proposal = *tree.nodes[node].proposal;
  try {
    if (!executable) {
      const std::string ptx = result.microseconds && bench_.ptx_of_python ? bench_.ptx_of_python(proposal.text) : "";
      if (ptx.empty()) return "";
      executable = executable_of({"triton.ptx", ptx}, bench_.problem, bench_.device->target());
    }
    // The built-in proposer tries too many plans to wait for counters.
    ProfileOptions options{example_.signature.rules, result.microseconds, proposal.proposer != "built-in"};
    if (!proposal.plans.empty()) options.rules = rules_of(parse_graph(tree.brief.graph));
    return to_json_text(profile(bench_.device, *executable, example_.work, options));
  } catch (const Error&) {
    return "";  // the verdict stands without one
  }
}

void JudgingEvaluator::race_with_root(const Tree& tree, const Executable& executable, Result& result) const {
  const Executable root = executable_of(file_of(tree, 0), bench_.problem, bench_.device->target());
  const std::vector<Measurement> times = Worker::shared(bench_.device->name())
                                             .race(compile_all({root, executable}, bench_.device->compile_options()),
                                                   {rules_of(parse_graph(tree.brief.graph))});
  if (!times[0].ran()) fail<Undecided>("the compiler's own kernels could not be timed: {}", times[0].failure);
  if (!times[1].ran()) return set_outcome(result, "runs", times[1].failure, {Failure::Runtime});
  result.microseconds = times[1].microseconds;
  result.speedup = *times[0].microseconds / *times[1].microseconds;
  result.faster = *result.speedup > kClearInRace;
}

void JudgingEvaluator::judge_in_full(const Tree& tree, int node, const std::optional<Executable>& executable,
                                     Result& result) {
  const std::shared_ptr<Device>& device = bench_.device;
  const CandidateFile file = judged_file(tree, node);
  if (device->simulated() &&
      (example_.work.bytes > kMostSimulatedBytes || example_.work.gemm_flops > kMostSimulatedFlops)) {
    if (executable) compile(*executable, {device->target(), true, true});
    return set_outcome(result, "",
                       fmt::format("{}the problem is too large to simulate", executable ? "it compiles, and " : ""),
                       {Failure::Unknown});
  }
  if (!executable && (bench_.python_server.empty() || device->target().features().glsl))
    fail("this problem takes no Python candidate");

  JudgeOptions options{.fixed_shapes = true};
  if (tree.settings.objective == "energy") options.sustained_seconds = kSecondsForEnergy;
  // Most of the time must be the candidate's own, or it would win by calling a library.
  if (!executable && !device->simulated() && node > 0) options.least_own_share = 0.9;
  if (device->is_timed()) {
    if (!root_) root_ = bench_.rival ? bench_.rival : load_kernels(device->name(), judged_file(tree, 0));
    options.baselines = {{bench_.rival ? "triton" : "root", root_}};
  }
  const Verdict verdict =
      judge(device, bench_.problem,
            executable ? isolated_kernels(device, file) : isolated_python(device, file, bench_.python_server), options);
  // The next candidate's process starts while this one is profiled.
  if (executable) prepare_process(device->name());
  const bool rejected = verdict.outcome() == Verdict::Outcome::Rejected;
  set_outcome(result, rejected ? verdict.deciding_gate()->name : "", verdict.reason(), verdict.diagnosis());
  if (result.diagnosis.code == Failure::Compile)
    set_outcome(result, "compile", verdict.deciding_gate()->detail, verdict.diagnosis());
  result.verdict = to_json_text(verdict);
  if (verdict.timing.empty()) return;
  read_timing(verdict.timing, result);
  if (tree.settings.objective == "energy") weigh_energy(tree, node, result);
}

void JudgingEvaluator::weigh_energy(const Tree& tree, int node, Result& result) {
  if (node == 0 && !result.joules) throw Undecided("this GPU's energy can't be read through NVML");
  if (node == 0) root_joules_ = result.joules;
  if (!root_joules_) root_joules_ = evaluate(tree, 0, true).joules;
  result.speedup = result.joules && root_joules_ ? std::optional(*root_joules_ / *result.joules) : std::nullopt;
  result.faster = result.speedup > kClearInEnergy;
}

void JudgingEvaluator::look_for_hazards(const Executable& executable, Result& result) const {
  const Target& target = bench_.device->target();
  if (example_.work.bytes > kMostSampledBytes || target.features().glsl) return;
  try {
    const CheckReport report =
        check(compile(executable, {target, false, true}), {target, kStepsForHazards, kBlocksForHazards});
    for (const CheckReport::Launch& launch : report.launches) {
      // A trap may be the right answer to the made-up data of a sample.
      const auto found = std::ranges::find_if(
          launch.report.findings, [](const sim::Finding& finding) { return finding.kind != sim::Finding::Kind::Trap; });
      if (found == launch.report.findings.end()) continue;
      const std::string hazard = fmt::format("on the simulator, in {}: {}", launch.kernel, sim::describe(*found));
      const Diagnosis seen = diagnosis_of(std::span(&*found, 1));
      if (result.outcome != "rejected") return set_outcome(result, "memory", hazard, seen);
      for (const Symptom symptom : seen.symptoms) result.diagnosis.add(symptom);
      result.reason += "\n" + hazard;
      return;
    }
    if (result.outcome == "undecided") result.reason += "; a sample of its blocks shows no hazard";
  } catch (const Error&) {  // what the simulator can't run, it has no view on
  }
}

}  // namespace warpsmith::explore
