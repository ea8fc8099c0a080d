// Any text must parse, decode and run, or be refused as an InputError or Undecided. See docs/develop/development.md.
#include <cstring>

#include "verify/sim/simulator.h"
#include "warpsmith/error.h"

namespace {

using namespace warpsmith;

void run_briefly(const sim::Module& module, const sim::Kernel& kernel) {
  alignas(256) static std::array<std::byte, 1 << 16> buffer;
  buffer = {};
  sim::Memory memory;
  memory.add({"buffer", buffer.data(), buffer.size()});
  sim::Launch launch{kernel.name, kernel.cluster.value_or(sim::Dim3{2, 1, 1}),
                     kernel.required_block.value_or(sim::Dim3{128, 1, 1}), 4096};
  launch.parameters.resize(kernel.parameter_bytes);
  for (const sim::Parameter& parameter : kernel.parameters) {
    auto address = reinterpret_cast<uint64_t>(buffer.data());
    if (parameter.size == sizeof address) std::memcpy(&launch.parameters[parameter.offset], &address, sizeof address);
  }
  sim::Report report = sim::run(module, launch, memory, {.step_limit = 2000, .threads = 1, .memory_limit = 1 << 24});
  for (const sim::Finding& finding : report.findings) describe(finding);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    sim::Module module({reinterpret_cast<const char*>(data), size}, "fuzz.ptx");
    for (const sim::Kernel& kernel : module.kernels()) run_briefly(module, kernel);
  } catch (const InputError&) {
  } catch (const Undecided&) {
  }
  return 0;
}
