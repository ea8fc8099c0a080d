#pragma once

#include <span>
#include <vector>

#include "runtime/device/stopwatch.h"

namespace warpsmith::sparse {

/// The median microseconds of each work when it is called again and again on the same tensors, as a solver or a
/// training loop does. They take turns. Short ones are replayed from a CUDA graph, so the host's time does not count.
std::vector<double> time_in_turn(Device& gpu, std::span<const StreamWork> works);

/// A program with outputs and a workspace of its own.
StreamWork bound_program(Device& device, std::shared_ptr<const Program> program, std::vector<const void*> inputs,
                         std::vector<Memory> outputs = {});

}  // namespace warpsmith::sparse
