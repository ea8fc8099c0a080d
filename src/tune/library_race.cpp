#include "tune/library_race.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "runtime/device/timer.h"
#include "tune/records.h"

namespace warpsmith {
namespace {

constexpr double kTimingNoise = 1.05;

Contender warmed(const CallTimer& timer) {
  timer(1);  // compiles, loads or chooses its algorithm
  return [&timer](const Burst& burst) { return [&timer, burst] { return timer(burst.calls * burst.repeats); }; };
}

/// The library's time, and ours as its rival's.
Winner time_both(const CallTimer& ours, const CallTimer& library) {
  const std::vector<Measurement> times = time_in_turn(std::array{warmed(ours), warmed(library)});
  return {.microseconds = times[1].microseconds.value(), .rival_microseconds = times[0].microseconds.value()};
}

}  // namespace

std::vector<std::optional<std::string>> race_library(const std::vector<LibraryCall>& calls, const Target& target,
                                                     const LibraryContest& contest) {
  std::vector<Winner> times(calls.size());
  const auto library_wins = [&](size_t n) {
    const double fusion_saves = 2e6 * static_cast<double>(calls[n].result_bytes) / target.bytes_per_second;
    return times[n].rival_microseconds > kTimingNoise * (times[n].microseconds + fusion_saves);
  };
  std::vector<size_t> open;
  for (size_t n = 0; n < calls.size(); ++n) {
    if (const std::optional<Winner> known = recall_winner(target, calls[n].key)) {
      times[n] = *known;
    } else {
      open.push_back(n);
    }
  }
  for (const bool tuned : {false, true}) {
    if (!open.empty()) contest.make(open, tuned);
    for (const size_t n : std::exchange(open, {})) {
      const auto [ours, library] = contest.timers(n);
      times[n] = time_both(ours, library);
      if (!tuned && library_wins(n)) {
        open.push_back(n);
      } else {
        keep_winner(target, calls[n].key, times[n]);
      }
    }
  }
  std::vector<std::optional<std::string>> reasons(calls.size());
  for (size_t n = 0; n < calls.size(); ++n) {
    if (!library_wins(n)) continue;
    reasons[n] = fmt::format("PyTorch's library takes {:.0f} us and warpsmith {:.0f} us", times[n].microseconds,
                             times[n].rival_microseconds);
  }
  return reasons;
}

}  // namespace warpsmith
