#include "tune/library_race.h"

#include <fmt/core.h>

#include <array>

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

std::optional<std::string> race_library(const std::string& call, const Target& target, int64_t result_bytes,
                                        const LibraryContest& contest) {
  const double fusion_saves = 2e6 * static_cast<double>(result_bytes) / target.bytes_per_second;
  const auto wins = [&](const Winner& library) {
    return library.rival_microseconds > kTimingNoise * (library.microseconds + fusion_saves);
  };
  std::optional<Winner> library = recall_winner(target, call);
  if (!library) {
    library = time_both(contest.first_pick, contest.library);
    if (wins(*library)) library = time_both(contest.tuned, contest.library);
    keep_winner(target, call, *library);
  }
  if (!wins(*library)) return std::nullopt;
  return fmt::format("PyTorch's library takes {:.0f} us and warpsmith {:.0f} us", library->microseconds,
                     library->rival_microseconds);
}

}  // namespace warpsmith
