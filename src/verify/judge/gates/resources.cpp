#include <algorithm>

#include "verify/judge/gates.h"

namespace warpsmith::gates {

GateResult resources(Session& session) {
  const Target& target = session.device().target();
  const Memories& memories = target.memories();
  std::optional<Resources> most;
  for (const CallReport::Kernel& kernel : session.first_report.kernels) {
    if (!kernel.own) continue;
    const int shared = kernel.dynamic_shared_bytes + (kernel.resources ? kernel.resources->shared_bytes : 0);
    if (shared > target.shared_bytes_per_block) {
      throw GateFailure{.detail = fmt::format("{} needs {} bytes of shared memory, and {} has {}", kernel.name, shared,
                                              target.name, target.shared_bytes_per_block),
                        .diagnosis = {.symptoms = {Symptom::Oversized}}};
    }
    if (!kernel.resources) continue;
    const Resources& used = *kernel.resources;
    // Registers are given out several at a time, to whole warps.
    const int64_t threads = ceil_div(kernel.threads, target.subgroup_size()) * target.subgroup_size();
    if (ceil_div(used.registers, memories.register_unit) * memories.register_unit * threads > memories.registers) {
      throw GateFailure{.detail = fmt::format("{} needs {} registers for each of {} threads, and a block has {}",
                                              kernel.name, used.registers, kernel.threads, memories.registers),
                        .diagnosis = {.symptoms = {Symptom::Oversized}}};
    }
    if (used.spill_bytes > 0)
      session.warn(fmt::format("{} spills {} bytes of registers", kernel.name, used.spill_bytes));
    const Resources before = most.value_or(Resources{});
    most = {std::max(before.registers, used.registers), std::max(before.shared_bytes, shared), 0,
            std::max(before.spill_bytes, used.spill_bytes)};
  }
  if (!most) return not_run("no machine code was made, so there is no count of registers");
  return passed(fmt::format("at most {} registers, {} bytes of shared memory and {} bytes of spills", most->registers,
                            most->shared_bytes, most->spill_bytes));
}

}  // namespace warpsmith::gates
