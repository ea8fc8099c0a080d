#pragma once

#include "runtime/device/arguments.h"
#include "runtime/device/diagnosis.h"
#include "verify/sim/simulator.h"

namespace warpsmith {

/// Puts a run's tensors in bounds. Its outputs start unwritten, and an input is read-only unless it is updated in
/// place.
void add_tensors(sim::Memory& memory, const Executable& executable, const RunPointers& run,
                 bool writable_inputs = false);

/// Runs one launch, whose source `module` holds.
sim::Report simulate(const Compiled& compiled, const PackedLaunch& packed, const sim::Module& module,
                     const RunPointers& pointers, sim::Memory& memory, const sim::Options& options);

/// A hazard, with the kinds of the findings as its symptoms.
Diagnosis diagnosis_of(std::span<const sim::Finding> findings);
/// Throws a KernelFault that shows the first few findings, after `where`.
[[noreturn]] void throw_findings(std::string_view where, std::span<const sim::Finding> findings);

}  // namespace warpsmith
