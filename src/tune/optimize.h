// What the command line, Python and the C++ API add to the tuner.
#pragma once

#include <string>
#include <vector>

#include "runtime/export/export.h"
#include "tune/tune.h"
#include "verify/judge/timing.h"

namespace warpsmith {

struct ScheduleText {
  std::string origin;  // names it in errors
  std::string text;
};

/// Compiles and verifies someone's schedule in place of tuning. On a GPU it runs first in the worker, where it may
/// crash or hang. An InputError if it is illegal, or its inputs and outputs are not the graph's.
Tuned adopt_schedule(const Graph& graph, const ScheduleText& schedule, const std::shared_ptr<Device>& device,
                     const TuneOptions& options);

/// Times accepted kernels on a GPU, in turn with the baselines, and adds what it finds to their verdict.
void add_timing(Tuned& tuned, const Graph& graph, const std::shared_ptr<Device>& gpu, const TuneOptions& options,
                const std::vector<Baseline>& baselines = {});

/// One verdict on a model that was compiled in parts, with the gates of each.
Verdict joined_verdict(const std::vector<Verdict>& parts);

/// An Error, or Undecided, unless the kernels were accepted.
Export export_of(const Tuned& tuned, const Target& target, const ModelNames& names = {});

}  // namespace warpsmith
