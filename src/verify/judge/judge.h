#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "verify/judge/candidate.h"
#include "verify/judge/timing.h"
#include "verify/judge/verdict.h"

namespace warpsmith {

/// A candidate with its name and its claim.
struct Submission {
  std::string name;
  Domain domain;
  std::shared_ptr<Candidate> code;
};

struct JudgeOptions {
  Level level = Level::Full;
  bool fixed_shapes = false;  // narrows the domain to the example's shapes
  std::optional<uint64_t> seed;
  double tolerance_scale = 1;
  /// Instructions that must run: "wgmma", "tma", "mma", "cp.async", ...
  std::vector<std::string> required_instructions;
  /// The least share of GPU time in the candidate's own kernels. It must have some in any case.
  double least_own_share = 0;
  bool timed = true;
  std::vector<Baseline> baselines;
  /// Gets each gate's name as it starts.
  std::function<void(const std::string&)> progress;
  double sustained_seconds = kSustainedSeconds;
  /// Asks for a verdict on smaller shapes, where the example's own are too large to run without a GPU.
  bool reduced_shapes = false;
};

/// Runs the gates in order until one fails. An InputError if the candidate's domain does not hold the problem's own
/// inputs.
Verdict judge(const std::shared_ptr<Device>& device, const Problem& problem, const Submission& submission,
              const JudgeOptions& options);

struct Replayed {
  bool same_inputs = false;  // byte for byte
  std::string failure;       // empty if the candidate passes now
};

/// Runs a gate's counterexample again.
Replayed replay(const std::shared_ptr<Device>& device, const Problem& problem, const Submission& submission,
                std::string_view counterexample, double tolerance_scale = 1);

}  // namespace warpsmith
