#pragma once

#include "tune/race.h"

namespace warpsmith {

struct Chosen {
  RaceRecord record;
  ChainReport report;
  std::optional<Tuned> program;  // if one was loaded to be timed
};

/// As `race_plans`. Where launches take much of the time, the graph is also planned as tasks, which race as launches
/// and as megakernels against the whole of `planning`. The winner's planning takes its place.
Chosen race_chains(const Graph& graph, Planning& planning, Device& device, const TuneOptions& options);

}  // namespace warpsmith
