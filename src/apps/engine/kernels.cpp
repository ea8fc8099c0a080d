#include "apps/engine/kernels.h"

#include <algorithm>

#include "compiler/codegen/generate.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/megakernel/plans.h"
#include "compiler/schedule/text.h"
#include "runtime/device/launch_lines.h"

namespace warpsmith {
namespace {

bool has_atomic_store(const schedule::Block& block) {
  const auto is_or_holds_one = []<class Action>(const Action& action) {
    if constexpr (requires { action.body; }) return has_atomic_store(action.body);
    if constexpr (std::is_same_v<Action, schedule::Store>) return action.reducer.has_value();
    return false;
  };
  return std::ranges::any_of(block, [&](const auto& each) { return std::visit(is_or_holds_one, each.action); });
}

}  // namespace

std::string cuda_of(const std::string& schedule, const Device& device) {
  const Executable executable = generate(parse_schedule(schedule), device.target(), Sources::Single);
  return launch_lines_of(executable) + "\n" + executable.sources[0].text;
}

std::string ptx_of(const std::string& schedule, const Device& device) {
  const Compiled compiled =
      compile(generate(parse_schedule(schedule), device.target(), Sources::Single), {device.target(), false});
  return launch_lines_of(compiled.executable) + compiled.binaries[0]->ptx;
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

}  // namespace warpsmith
