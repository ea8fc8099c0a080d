#include "apps/sparse/timing.h"

#include <algorithm>

#include "runtime/device/race.h"

namespace warpsmith::sparse {

std::vector<double> time_in_turn(Device& gpu, std::span<const StreamWork> works) {
  constexpr double kSampleMicroseconds = 600;
  constexpr double kMostCalls = 40;
  constexpr int kRounds = 7;
  gpu.synchronize();
  Stopwatch stopwatch(gpu);
  std::vector<StreamWork> samples;
  std::vector<int> calls;
  for (const StreamWork& work : works) {
    stopwatch.microseconds(work);
    const double rough = stopwatch.microseconds(work);
    const int count = calls.emplace_back(static_cast<int>(std::clamp(kSampleMicroseconds / rough, 1.0, kMostCalls)));
    const StreamWork repeated = [&work, count](Stream stream) {
      for (int n = 0; n < count; ++n) work(stream);
    };
    samples.push_back(count == 1 ? work : stopwatch.capture(repeated));
  }
  const auto sample = [&](size_t n) { return stopwatch.microseconds(samples[n], samples[n]) / calls[n]; };
  std::vector<double> medians;
  for (const std::vector<double>& each : interleave(works.size(), kRounds, sample)) medians.push_back(median(each));
  return medians;
}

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
