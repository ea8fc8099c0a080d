#pragma once

#include "runtime/device/arguments.h"
#include "verify/sim/simulator.h"

namespace warpsmith {

/// A launch as the simulator takes it, with its arguments laid out as `kernel`'s parameters.
sim::Launch simulated_launch(const Executable::Launch& launch, const PackedLaunch& packed, const sim::Kernel& kernel,
                             const RunPointers& pointers);

}  // namespace warpsmith
