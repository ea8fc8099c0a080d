// Tuning a graph, and running, showing and exporting its kernels.
#pragma once

#include "compiler/codegen/legs.h"
#include "runtime/device/doctor.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/replay.h"
#include "tune/default_reference.h"
#include "tune/explain.h"
#include "tune/family/family.h"
#include "tune/library_race.h"
#include "tune/passes.h"
#include "verify/devices/open.h"

namespace warpsmith {

/// A schedule's code as one file with launch lines, which is a candidate for the judge.
std::string cuda_of(const std::string& schedule, const Device& device);
std::string ptx_of(const std::string& schedule, const Device& device);

/// The text of a valid megakernel for the graph.
std::string megakernel_of(const Graph& graph, const Device& device);

/// Whether a kernel stores with atomics, whose order may vary from call to call.
bool stores_atomically(const Tuned& tuned);

}  // namespace warpsmith
