#pragma once

#include "compiler/pipeline.h"
#include "runtime/store/store.h"
#include "tune/tune.h"

namespace warpsmith {

struct RaceRecord {
  std::vector<TunedRegion> tasks;
  std::vector<Store::Candidate> candidates;
};

/// Times each task's most promising plans in the worker, the costliest tasks first, and chooses the fastest. With no
/// GPU, or once the budget is spent, the cost model's pick stands.
RaceRecord race_plans(Planning& planning, Device& device, const TuneOptions& options);

/// What `race_plans` would compile, given time enough.
std::vector<Executable> plans_to_race(Planning& planning, Device& device, const TuneOptions& options);

/// The ranges that keep a region's looked-up indices legal, or nothing if they are computed in some other way.
std::optional<std::vector<InputRule>> rules_for(const Region& region);

}  // namespace warpsmith
