#include "apps/engine/kernels.h"

#include "compiler/codegen/generate.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/megakernel/plans.h"
#include "compiler/schedule/overwrites.h"
#include "compiler/schedule/text.h"
#include "runtime/device/launch_lines.h"

namespace warpsmith {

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
  megakernel::Megakernel lowered = megakernel::lower(megakernel::plan_tasks(fuse(graph), target).schedule(), target);
  megakernel::plan_prefetches(lowered, target, megakernel::usual_prefetching(target));
  validate(lowered, target);
  return to_text(lowered);
}

std::vector<bool> outputs_in_place(const Tuned& tuned, const std::vector<std::pair<size_t, size_t>>& pairs) {
  return may_overwrite(parse_schedule(tuned.schedule), pairs);
}

}  // namespace warpsmith
