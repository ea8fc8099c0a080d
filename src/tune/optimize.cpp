#include "tune/optimize.h"

#include "compiler/codegen/generate.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/worker.h"
#include "tune/default_reference.h"
#include "tune/records.h"

namespace warpsmith {
namespace {

/// Beyond this, the gates would keep the simulator for many minutes.
constexpr double kMostStepsOfAdopted = 1e8;

std::string layout_text(const TensorSpec& spec) {
  return fmt::format("{} with strides [{}], aligned to {} bytes", spec.type_text(), join(spec.strides), spec.alignment);
}

void match_ports(const Graph& graph, const std::vector<Port>& ports, std::vector<TensorSpec>& declared,
                 std::string_view kind, const std::string& origin) {
  if (ports.size() != declared.size()) {
    fail("{} declares {} {}s, and the problem has {}", origin, declared.size(), kind, ports.size());
  }
  for (size_t n = 0; n < ports.size(); ++n) {
    const TensorSpec wanted = graph.spec(ports[n]);
    TensorSpec& found = declared[n];
    if (found.dtype != wanted.dtype || found.shape != wanted.shape || found.strides != wanted.strides ||
        found.alignment > wanted.alignment) {
      fail("{}: the {} {} is {}, and the problem's {} is {}", origin, kind, found.name, layout_text(found), wanted.name,
           layout_text(wanted));
    }
    found = wanted;
  }
}

Verdict judge_adopted(const Graph& graph, const Program& program, const std::shared_ptr<Device>& device,
                      const TuneOptions& options) {
  const auto stopped = [&](std::string gate, GateResult::Status status, std::string detail) {
    return Verdict{.level = options.level == Level::Full ? "full" : "quick",
                   .device = device->name(),
                   .gates = {{std::move(gate), status, std::move(detail)}}};
  };
  if (device->simulated() && element_steps(graph) > kMostStepsOfAdopted) {
    return stopped(
        "values", GateResult::Status::Undecided,
        "the problem is too large to simulate, and a schedule holds for one size; use a GPU or smaller inputs");
  }
  const std::vector<InputRule> rules = options.rules.empty() ? rules_of(graph) : options.rules;
  // The simulator contains a fault by itself.
  if (!device->simulated()) {
    const Measurement trial = Worker::shared(device->name()).race({&program.compiled(), 1}, {rules})[0];
    if (!trial.ran()) return stopped("runs", GateResult::Status::Failed, trial.failure);
  }
  return verify_graph(graph, program, device, options);
}

/// With the sizes, if the schedule has any, that inputs like these give it.
Executable generate_for(const std::vector<TensorSpec>& inputs, const Schedule& schedule, const Target& target,
                        Sources sources, const ModelNames& names = {}) {
  Sizing sizing;
  Executable executable = generate(schedule, target, sources, &sizing, names);
  sizing.apply(executable, sizing.values_for(transformed(inputs, &TensorSpec::shape)));
  return executable;
}

bool is_cuda(const ScheduleText& schedule) { return schedule.origin.ends_with(".cu"); }

/// Its launch lines are disarmed, since an export writes its own.
Executable bound_cuda(const Graph& graph, const ScheduleText& file, const Target& target) {
  std::vector<TensorSpec> inputs = graph.specs(graph.inputs());
  std::vector<TensorSpec> outputs = graph.specs(graph.outputs());
  const LaunchLines lines(source_named(file.origin, file.text));
  if (!lines.admits(inputs, outputs)) fail("{}: the problem's tensors don't meet its requirements", file.origin);
  lines.lay_out(inputs, outputs);
  Executable executable = lines.bind(inputs, outputs, target);
  std::string& text = executable.sources[0].text;
  for (const char* kind : {"launch:", "requires:", "scratch:", "layout:"}) {
    for (size_t at = 0; (at = text.find(kind, at)) != std::string::npos; at += 8) {
      if (at > 0 && text[text.find_last_not_of(" \t", at - 1) % text.size()] == '/') text.insert(at, "its ");
    }
  }
  return executable;
}

Executable executable_for(const Graph& graph, const ScheduleText& schedule, const Target& target) {
  const std::vector<TensorSpec> inputs = graph.specs(graph.inputs());
  Executable executable = is_cuda(schedule) ? bound_cuda(graph, schedule, target)
                                            : generate_for(inputs, parse_schedule(schedule.text, schedule.origin),
                                                           target, Sources::OneForEachKernel);
  match_ports(graph, graph.inputs(), executable.inputs, "input", schedule.origin);
  match_ports(graph, graph.outputs(), executable.outputs, "output", schedule.origin);
  return executable;
}

}  // namespace

Tuned adopt_schedule(const Graph& graph, const ScheduleText& schedule, const std::shared_ptr<Device>& device,
                     const TuneOptions& options) {
  options.report("compiling " + schedule.origin);
  Tuned tuned{is_cuda(schedule) ? "" : schedule.text,
              device->load(compile(executable_for(graph, schedule, device->target()), device->compile_options()))};
  options.report("verifying");
  tuned.verdict = judge_adopted(graph, *tuned.program, device, options);
  tuned.verdict.problem = options.problem;
  tuned.verdict.candidate = schedule.origin;
  Store::Candidate candidate = as_candidate(schedule.origin, tuned);
  candidate.form = is_cuda(schedule) ? "cuda" : "schedule";
  candidate.text = schedule.text;
  record_run({"optimize", options.problem, digest(to_text(graph)), device->target().name}, {candidate}, options);
  return tuned;
}

Verdict joined_verdict(const std::vector<Verdict>& parts) {
  ensure(!parts.empty(), "a verdict needs a part");
  Verdict joined = parts[0];
  joined.gates.clear();
  joined.warnings.clear();
  joined.own_share.reset();
  joined.degenerate = false;
  joined.domain = "the example's shapes and types, in the parts that warpsmith compiles";
  for (size_t n = 0; n < parts.size(); ++n) {
    for (GateResult gate : parts[n].gates) {
      gate.detail = fmt::format("part {}: {}", n + 1, gate.detail);
      joined.gates.push_back(std::move(gate));
    }
    for (const std::string& warning : parts[n].warnings)
      joined.warnings.push_back(fmt::format("part {}: {}", n + 1, warning));
    if (n > 0 && !parts[n].simulated.empty()) joined.simulated += "; " + parts[n].simulated;
  }
  return joined;
}

Export export_of(const Tuned& tuned, const Target& target, const ModelNames& names) {
  const Verdict& verdict = tuned.verdict;
  require_accepted(verdict, "exported");
  const Export::Evidence evidence = {verdict.problem, verdict.device, verdict.domain, to_json_text(verdict)};
  if (tuned.schedule.empty()) return {tuned.program->executable(), target, evidence};
  Executable executable =
      generate_for(tuned.program->executable().inputs, parse_schedule(tuned.schedule), target, Sources::Single, names);
  // An adopted schedule may have other names for them than the graph has.
  executable.inputs = tuned.program->executable().inputs;
  executable.outputs = tuned.program->executable().outputs;
  return {std::move(executable), target, evidence, tuned.schedule, names};
}

}  // namespace warpsmith
