#pragma once

#include "compiler/pipeline.h"

namespace warpsmith::megakernel {

/// The threads of a queue. With one block on a multiprocessor, each has 128 registers.
constexpr int kQueueThreads = 512;

/// As `plan_regions`, but each plan is one launch whose blocks can be tasks. No region may have a nested GEMM.
Planning plan_tasks(Fusion fusion, const Target& target);

}  // namespace warpsmith::megakernel
