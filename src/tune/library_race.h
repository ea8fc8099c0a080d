#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/support/target.h"

namespace warpsmith {

/// Makes so many calls in a row, and gives the microseconds that they took on the GPU.
using CallTimer = std::function<double(int calls)>;

struct LibraryContest {
  CallTimer first_pick;  // of the cost model
  CallTimer tuned;       // which takes far longer to make, and is called only if that loses
  CallTimer library;
};

/// Times one operator as warpsmith compiles it and as the caller's library runs it, and gives the reason to leave it
/// with the library, if there is one. The library must win by more than a round trip of the result through memory,
/// which is what fusing it with its neighbours could save. `call` holds all that the times depend on but the GPU; a
/// cached answer calls no timer.
std::optional<std::string> race_library(const std::string& call, const Target& target, int64_t result_bytes,
                                        const LibraryContest& contest);

}  // namespace warpsmith
