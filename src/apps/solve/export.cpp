#include "apps/solve/export.h"

#include "compiler/codegen/cuda/kernel.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "tune/optimize.h"

namespace warpsmith::solve {

std::vector<File> export_of_stages(const std::string& name, Executable linked,
                                   const std::vector<const Stages::Stage*>& stages, const Target& target,
                                   std::vector<std::string> inputs) {
  if (target.features().glsl) fail("a solver is exported for CUDA, so use the device cuda or sim");
  Schedule all;
  for (const Stages::Stage* stage : stages) {
    for (schedule::Kernel& kernel : parse_schedule(stage->member.tuned.schedule).kernels) {
      kernel.name = stage->name + "_" + kernel.name;
      all.kernels.push_back(std::move(kernel));
    }
  }
  for (Executable::Launch& launch : linked.launches)
    launch.kernel = codegen::kernel_symbol(all.kernels.at(std::exchange(launch.source, 0)));
  linked.sources = generate(all, target, Sources::Single).sources;

  Verdict verdict = joined_verdict(transformed(stages, [](const auto* stage) { return stage->member.tuned.verdict; }));
  verdict.problem = name;
  verdict.domain = "each stage of the solver by itself, at any sizes";
  return export_files({.executable = std::move(linked),
                       .target = target,
                       .verdict = {name, verdict.device, verdict.domain, to_json_text(verdict)},
                       .solver_inputs = std::move(inputs)});
}

}  // namespace warpsmith::solve
