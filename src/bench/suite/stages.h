// The work on one problem, cut into stages that need only cores and stages that need the GPU.
#pragma once

#include <string>
#include <vector>

#include "tune/race.h"
#include "verify/judge/isolation.h"

namespace warpsmith {

/// Sources to compile, as bytes that any process of this build can take, with or without a GPU; empty for none.
using Builds = std::string;

/// Compiles them into the cache. One that does not compile is left for its user to find.
void run_builds(const Builds& builds);

/// Leaves in the cache all that `tune` would compile and race, so that `tune` then only verifies.
class Rehearsal {
 public:
  Rehearsal(const Graph& graph, std::shared_ptr<Device> device, TuneOptions options);

  Builds contenders();
  /// It times the contenders, if there are any, and so needs the GPU to itself.
  std::vector<Store::Candidate> race();
  Builds winners() const;

 private:
  std::shared_ptr<Device> device_;
  TuneOptions options_;
  Planning planning_;
  std::string problem_key_;
};

/// A `.cu` candidate's. An InputError if its launch lines don't fit `graph`.
Builds builds_for(const CandidateFile& file, const Graph& graph, const Device& device);

/// KernelBench's test of a program, on `examples`: one for each input, or null for one that is drawn by its rule.
bool passes_loose_test(const Program& program, const Graph& graph, Device& device, const TuneOptions& options,
                       const std::vector<const void*>& examples);

}  // namespace warpsmith
