#pragma once

#include <functional>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/worker.h"

namespace warpsmith {

/// The work of `Worker::race`, in the calling process. `starting` is told each candidate before it runs.
/// A KernelFault on a GPU, which spoils the context, is thrown.
std::vector<Measurement> race_here(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
                                   const std::function<void(size_t candidate)>& starting);

}  // namespace warpsmith
