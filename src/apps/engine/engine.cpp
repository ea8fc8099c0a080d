#include "apps/engine/engine.h"

#include <algorithm>

#include "compiler/codegen/generate.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/megakernel/plans.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/attention/attention_form.h"
#include "runtime/device/launch_lines.h"
#include "runtime/store/store.h"
#include "verify/devices/simulated_launch.h"

namespace warpsmith {
namespace {

bool has_atomic_store(const schedule::Block& block) {
  const auto is_or_holds_one = []<class Action>(const Action& action) {
    if constexpr (requires { action.body; }) return has_atomic_store(action.body);
    if constexpr (std::is_same_v<Action, schedule::Store> || std::is_same_v<Action, schedule::TmaStore>)
      return action.reducer.has_value();
    return false;
  };
  return std::ranges::any_of(block, [&](const auto& each) { return std::visit(is_or_holds_one, each.action); });
}

/// Beside a GPU, the simulator has copies of the arguments alone, so it can't follow a table of pointers.
bool says_nothing_beside_gpu(const CheckReport& report) {
  return report.outcome() == "undecided" ||
         std::ranges::any_of(report.launches.front().report.findings, &sim::Finding::stray);
}

}  // namespace

std::string source_of(const std::string& schedule, const Device& device) {
  const Executable executable = generate(parse_schedule(schedule), device.target(), Sources::Single);
  return launch_lines_of(executable) + "\n" + whole_source(executable);
}

std::string ptx_of(const std::string& schedule, const Device& device) {
  const Compiled compiled =
      compile(generate(parse_schedule(schedule), device.target(), Sources::Single), {device.target(), false});
  return launch_lines_of(compiled.executable) + compiled.binaries[0]->ptx;
}

bool fuses_attention_gradient(const Device& device, DType type, int64_t features) {
  return device.target().features().wgmma && is_half(type) && features <= strategy::most_features(type);
}

std::string megakernel_of(const Graph& graph, const Device& device) {
  const Target& target = device.target();
  megakernel::Megakernel lowered = megakernel::plan_tasks(graph, target, true).lowered(target);
  megakernel::plan_prefetches(lowered, target, megakernel::usual_prefetching(target));
  validate(lowered, target);
  return to_text(lowered);
}

bool stores_atomically(const Tuned& tuned) {
  return !tuned.schedule.empty() && std::ranges::any_of(megakernel::parse(tuned.schedule).schedule.kernels,
                                                        has_atomic_store, &schedule::Kernel::body);
}

Submission isolated_schedule(const std::shared_ptr<Device>& device, const Problem& problem, const CandidateFile& file,
                             const Limits& limits) {
  const Executable generated = megakernel::has_queues(file.text)
                                   ? generate(megakernel::parse(file.text, file.name), device->target())
                                   : generate(parse_schedule(file.text, file.name), device->target(), Sources::Single);
  return isolated_kernels(device, {file.name, candidate_text(generated, problem)}, limits);
}

void record_verdict(const Verdict& verdict, const std::string& problem_key, const std::string& form,
                    const std::string& text, std::optional<double> microseconds, const std::string& source) {
  Store(store_path(cache_directory()))
      .add({.command = "judge",
            .problem = verdict.problem,
            .problem_key = problem_key,
            .device = verdict.device,
            .source = source},
           {{verdict.candidate, form, text, "", microseconds, std::nullopt, std::string(name_of(verdict.outcome())),
             to_json_text(verdict)}});
}

void raise_unless_clean(const CheckReport& report, const std::string& where) {
  for (const CheckReport::Launch& launch : report.launches) {
    if (!launch.report.findings.empty()) throw_findings(where + launch.kernel, launch.report.findings);
  }
  if (!report.undecided.empty()) throw Undecided(report.undecided);
}

void add_simulated(CallReport& call, const std::vector<CheckReport>& reports, bool beside_gpu) {
  call.instructions_ran = !reports.empty();
  for (const CheckReport& report : reports) {
    if (beside_gpu && says_nothing_beside_gpu(report)) {
      call.instructions_ran = false;
      continue;
    }
    raise_unless_clean(report, beside_gpu ? "on the simulator, in " : "in ");
    for (const auto& [name, count] : report.launches.front().report.instruction_classes) {
      if (std::ranges::count(call.instructions, name) == 0) call.instructions.push_back(name);
    }
    call.uses_atomics |= has_atomics(call.instructions);
    if (!beside_gpu) call.kernels.push_back({.name = report.launches.front().kernel});
  }
}

CheckReport check_on_tensors(const std::string& name, const std::string& text, const std::vector<HostTensor>& tensors,
                             CheckOptions options) {
  options.replicated_loads = true;
  std::vector<TensorSpec> specs;
  std::vector<void*> pointers;
  for (const auto& [tensor_name, address, bytes] : tensors) {
    specs.push_back(TensorSpec::contiguous(tensor_name, DType::U8, {bytes}));
    pointers.push_back(reinterpret_cast<void*>(address));
  }
  return check_in_place(compile_for_check(name, text, options.target, std::move(specs), {}, true), pointers, options);
}

CheckReport simulate_launch(const std::string& name, const std::string& text, const std::vector<HostTensor>& tensors,
                            int64_t copied_bytes) {
  return check_on_tensors(name, text, tensors,
                          {.step_limit = copied_bytes > 0 ? kStepsBesideGpu : kCandidateSteps,
                           .sample_blocks = blocks_beside_gpu(copied_bytes)});
}

}  // namespace warpsmith
