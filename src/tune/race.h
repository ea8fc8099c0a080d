#pragma once

#include <future>

#include "compiler/pipeline.h"
#include "runtime/device/timer.h"
#include "runtime/store/store.h"
#include "tune/tune.h"

namespace warpsmith {

struct RaceRecord {
  struct Task {
    int plans_tried = 0;
    std::optional<double> microseconds;  // of the winner
  };

  std::vector<Task> tasks;
  std::vector<Store::Candidate> candidates;
};

/// Starts the worker, and compiles the judge's kernels in another thread. Each takes a second the first time.
std::future<void> warm_up(Device& device, bool with_worker);

/// Times each task's most promising plans in the worker, the costliest tasks first, and chooses the fastest. With no
/// GPU, or once the budget is spent, the cost model's pick stands.
RaceRecord race_plans(Planning& planning, Device& device, const TuneOptions& options);

/// The fastest of the first plans, if any ran. Plans that take turns share one clock, but at the power limit, one that
/// moves more data for its MMAs lowers the clock when it runs alone. So there the estimates have a say among tilings.
std::optional<size_t> winner_of(const Region& region, const std::vector<Plan>& plans,
                                std::span<const Measurement> times, const Target& target);

/// Each region with its chosen plan, and what the race found, if it has had one.
std::vector<TunedRegion> regions_of(const Planning& planning, const RaceRecord& race);

/// What `race_plans` would compile, given time enough.
std::vector<Executable> plans_to_race(Planning& planning, Device& device, const TuneOptions& options);

}  // namespace warpsmith
