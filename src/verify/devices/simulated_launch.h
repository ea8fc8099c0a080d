#pragma once

#include "runtime/device/arguments.h"
#include "runtime/device/diagnosis.h"
#include "verify/sim/simulator.h"

namespace warpsmith {

/// A launch as the simulator takes it, with its arguments laid out as `kernel`'s parameters.
sim::Launch simulated_launch(const Executable::Launch& launch, const PackedLaunch& packed, const sim::Kernel& kernel,
                             const RunPointers& pointers);

/// A hazard, with the kinds of the findings as its symptoms.
Diagnosis diagnosis_of(std::span<const sim::Finding> findings);
/// Throws a KernelFault that shows the first few findings, after `where`.
[[noreturn]] void throw_findings(std::string_view where, std::span<const sim::Finding> findings);

}  // namespace warpsmith
