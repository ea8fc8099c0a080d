#include "apps/sparse/fit.h"

namespace warpsmith::sparse {

StreamWork bound_program(Device& device, std::shared_ptr<const Program> program, std::vector<const void*> inputs,
                         std::vector<Memory> outputs) {
  const Executable& executable = program->executable();
  while (outputs.size() < executable.outputs.size())
    outputs.push_back(device.allocate(executable.outputs[outputs.size()].bytes()));
  std::vector<void*> pointers;
  for (const Memory& output : outputs) pointers.push_back(output.get());
  const Memory workspace = device.allocate(executable.workspace_bytes);
  return [program = std::move(program), inputs = std::move(inputs), outputs = std::move(outputs), pointers,
          workspace](Stream stream) { program->run(inputs, pointers, workspace.get(), stream); };
}

}  // namespace warpsmith::sparse
