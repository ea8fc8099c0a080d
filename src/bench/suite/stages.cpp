#include "bench/suite/stages.h"

#include "compiler/codegen/generate.h"
#include "ir/text.h"
#include "runtime/confine/compiler.h"
#include "runtime/device/build.h"
#include "runtime/device/cache.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/wire.h"
#include "tune/records.h"
#include "verify/judge/comparison.h"

namespace warpsmith {
namespace {

Builds packed(const std::vector<Executable>& executables, const CompileOptions& options) {
  if (executables.empty() || options.target.features().glsl) return {};
  std::vector<std::string> texts;
  for (const Executable& executable : executables) {
    for (const Executable::Source& source : executable.sources) texts.push_back(source.text);
  }
  return encode(kWireVersion, options.target.capability, options.machine_code, options.line_info, executables, texts);
}

}  // namespace

void run_builds(const Builds& builds) {
  WireReader reader(builds);
  if (builds.empty() || reader.next<int>() != kWireVersion) return;
  CompileOptions options{{.capability = reader.next<int>()}, reader.next<bool>(), reader.next<bool>()};
  // Generated code includes nothing. Some of CUDA's headers include whatever file a macro names.
  options.builder = [](const Build& build) {
    try {
      return included_names(build.source.text).empty() ? run_build(build) : confined_builder()(build);
    } catch (const ProcessFailure& failure) {
      throw InputError(failure.what());
    }
  };
  auto executables = reader.next<std::vector<Executable>>();
  const auto texts = reader.next<std::vector<std::string>>();
  size_t next = 0;
  for (Executable& executable : executables) {
    for (Executable::Source& source : executable.sources) source.text = texts.at(next++);
  }
  compile_all(std::move(executables), options);
}

Rehearsal::Rehearsal(const Graph& graph, std::shared_ptr<Device> device, TuneOptions options)
    : device_(std::move(device)),
      options_(std::move(options)),
      planning_(plan_graph(graph, device_->target())),
      problem_key_(digest(to_text(graph))) {
  // This would otherwise be done with the GPU held.
  warm_up(*device_, !options_.deterministic).get();
}

Builds Rehearsal::contenders() {
  return packed(plans_to_race(planning_, *device_, options_), device_->compile_options());
}

std::vector<Store::Candidate> Rehearsal::race() {
  std::vector<Store::Candidate> raced = race_plans(planning_, *device_, options_).candidates;
  if (!raced.empty()) record_run({"optimize", options_.problem, problem_key_, device_->target().name}, raced, options_);
  return raced;
}

Builds Rehearsal::winners() const {
  return packed({generate(planning_.schedule(), device_->target())}, device_->compile_options());
}

Builds builds_for(const CandidateFile& file, const Graph& graph, const Device& device) {
  const LaunchLines lines(source_named(file.name, file.text));
  std::vector<TensorSpec> inputs = graph.specs(graph.inputs());
  std::vector<TensorSpec> outputs = graph.specs(graph.outputs());
  lines.lay_out(inputs, outputs);
  return packed({lines.bind(inputs, outputs, device.target())}, device.compile_options());
}

bool passes_loose_test(const Program& program, const Graph& graph, Device& device, const TuneOptions& options,
                       const std::vector<const void*>& examples) {
  const Executable& executable = program.executable();
  const Arena arena(device, {executable.inputs, executable.outputs, options.rules});
  arena.poison(0xff);
  for (size_t n = 0; n < executable.inputs.size(); ++n) {
    if (examples.at(n) != nullptr) {
      device.copy(arena.writable_inputs()[n], examples[n], executable.inputs[n].bytes());
    } else {
      random_fill(device, arena.writable_inputs()[n], executable.inputs[n], options.rules.at(n), Pattern::Positive, n);
    }
  }
  program.run(arena.inputs(), arena.outputs(), device.allocate(executable.workspace_bytes).get(), nullptr);
  device.synchronize();
  return compare(arena, options.reference, {.precision = precision_of(graph), .with_loose = true, .only_loose = true})
      .loose;
}

}  // namespace warpsmith
