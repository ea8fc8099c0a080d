#include "tune/library_race.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace warpsmith {
namespace {

constexpr int kLibraryRaceVersion = 1;
constexpr int kLibraryRounds = 5;
constexpr double kLibraryRoundMicroseconds = 2000;
constexpr double kMostCallsInRound = 50;
constexpr double kTimingNoise = 1.05;
constexpr double kBeyondDoubt = 4;

/// Empty unless the library wins.
std::string reason_to_leave(const CallTimer& ours, const CallTimer& library, double fusion_saves) {
  // A first call compiles, loads or chooses its algorithm.
  ours(1);
  library(1);
  double our_time = ours(1);
  double library_time = library(1);
  const auto loses_by = [&](double factor) { return our_time > factor * (library_time + fusion_saves); };
  const int calls =
      static_cast<int>(std::min(std::ceil(kLibraryRoundMicroseconds / std::max(our_time, 1.0)), kMostCallsInRound));
  for (int round = 0; round < kLibraryRounds && !(calls == 1 && loses_by(kBeyondDoubt)); ++round) {
    our_time = std::min(our_time, ours(calls) / calls);
    library_time = std::min(library_time, library(calls) / calls);
  }
  if (!loses_by(kTimingNoise)) return {};
  return fmt::format("PyTorch's library takes {:.0f} us and warpsmith {:.0f} us", library_time, our_time);
}

}  // namespace

std::optional<std::string> race_library(const std::string& call, const Target& target, int64_t result_bytes,
                                        const LibraryContest& contest, const Cache& cache) {
  const std::string key = fmt::format("{}\n{}\n{}", kLibraryRaceVersion, target.name, call);
  std::optional<std::string> reason = cache.get("library", key);
  if (!reason) {
    const double fusion_saves = 2e6 * static_cast<double>(result_bytes) / target.bytes_per_second;
    reason = reason_to_leave(contest.first_pick, contest.library, fusion_saves);
    if (!reason->empty()) reason = reason_to_leave(contest.tuned, contest.library, fusion_saves);
    cache.put("library", key, *reason);
  }
  return reason->empty() ? std::nullopt : reason;
}

}  // namespace warpsmith
