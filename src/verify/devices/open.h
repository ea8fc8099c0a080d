// Opens a GPU or the simulator, as one kind of device.
#pragma once

#include "runtime/device/device.h"

namespace warpsmith {

struct SimulatorOptions {
  bool find_hazards = true;
  Target target;
  /// Runs warpsmith's own fills and comparisons as kernels, as a GPU does. Every allocation is then in bounds.
  bool sweeps_as_kernels = false;
  /// The most instructions that one warp may run.
  uint64_t step_limit = 100'000'000;
  /// When not 0, only about this many blocks of each launch run, with the first and the last among them.
  uint64_t sample_blocks = 0;
  /// Called after each launch with the classes of instruction that ran, such as "wgmma.mma_async".
  std::function<void(const std::vector<std::string>&)> on_instructions;
};

/// "cuda", "cuda:N", "vulkan", "vulkan:N", "sim", or "auto" for the first CUDA GPU if there is one and the simulator if
/// not. A GPU that is asked for and missing is Undecided. Opening a GPU again gives the same object.
std::shared_ptr<Device> open_device(std::string_view name = "auto");
/// A line for each Vulkan device. Undecided, with the cause, if none can run kernels.
std::vector<std::string> describe_vulkan_devices();
std::shared_ptr<Device> open_simulator(SimulatorOptions options);

}  // namespace warpsmith
