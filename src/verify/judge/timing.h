#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "verify/judge/candidate.h"
#include "verify/judge/statistics.h"

namespace warpsmith {

/// Something to compare a candidate's time with.
struct Baseline {
  std::string name;
  std::shared_ptr<Candidate> code;
};

struct Timing {
  struct Baseline {
    std::string name;
    Estimate microseconds;
    Estimate speedup;  // of the candidate over it
    Standing standing = Standing::Tie;
  };

  std::string refusal;  // why the time can't be believed; empty if it can
  /// Whether that is only because a clock outside saw the calls take longer, as it does on a GPU that others use.
  bool clocks_disagree = false;
  std::vector<std::string> notes;
  Estimate microseconds;
  int samples = 0;
  bool in_graph = true;
  double roofline_microseconds = 0;
  int64_t peak_bytes = 0;
  std::optional<double> joules;  // for one call
  std::vector<Baseline> baselines;
};

/// How long a candidate runs without a pause, for the judge's own clock and for the card's energy counter.
constexpr double kSustainedSeconds = 0.35;

/// Times `candidate` in turn with the baselines, on fresh inputs, and checks timed outputs against the reference.
/// `arena` holds the weights and fixed inputs; the rest of it is overwritten.
Timing time_candidate(const Arena& arena, const Instance& instance, Candidate& candidate,
                      const std::vector<Baseline>& baselines, uint64_t seed,
                      double sustained_seconds = kSustainedSeconds);

std::string to_json_text(const Timing& timing);

/// The whole card's mean power while `work` runs, from NVML's energy counter. Nothing without NVML, or if the work
/// ends before the counter has moved twice.
std::optional<double> watts_during(Device& device, const std::function<void()>& work);

}  // namespace warpsmith
