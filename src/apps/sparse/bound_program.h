#pragma once

#include <vector>

#include "runtime/device/stopwatch.h"

namespace warpsmith::sparse {

/// A program with outputs and a workspace of its own.
StreamWork bound_program(Device& device, std::shared_ptr<const Program> program, std::vector<const void*> inputs,
                         std::vector<Memory> outputs = {});

}  // namespace warpsmith::sparse
