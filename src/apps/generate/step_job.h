#pragma once

#include "compiler/fuse/fuse.h"
#include "tune/tune.h"

namespace warpsmith::decode {

/// Tunes a step's regions, with plans that can be a megakernel's tasks if `as_tasks`, and has the judge take each
/// alone. A step that will run on the simulator is not judged: that would take longer than the text does, and the
/// simulator looks for hazards in every launch anyway.
Tuned tune_step(Fusion step, bool as_tasks, const std::shared_ptr<Device>& device, const TuneOptions& options);

}  // namespace warpsmith::decode
