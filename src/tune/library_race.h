#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/support/target.h"

namespace warpsmith {

/// Makes so many calls in a row, and gives the microseconds that they took on the GPU.
using CallTimer = std::function<double(int calls)>;

struct LibraryCall {
  std::string key;  // all that its times depend on but the GPU
  int64_t result_bytes = 0;
};

struct LibraryContest {
  /// Makes warpsmith's kernels for these calls, side by side: the cost model's first picks, or else tuned ones, which
  /// take far longer.
  std::function<void(const std::vector<size_t>& calls, bool tuned)> make;
  /// For one call: the kernels that were made last, and the library.
  std::function<std::pair<CallTimer, CallTimer>(size_t call)> timers;
};

/// Times each operator as warpsmith compiles it and as the caller's library runs it, and gives the reason to leave it
/// with the library, if there is one. The library must win by more than a round trip of the result through memory,
/// which is what fusing it with its neighbours could save. Only a first pick that loses is tuned, and nothing is made
/// or timed for an answer that is cached.
std::vector<std::optional<std::string>> race_library(const std::vector<LibraryCall>& calls, const Target& target,
                                                     const LibraryContest& contest);

}  // namespace warpsmith
