#pragma once

#include <cstdint>

namespace warpsmith {

/// How one float operation is carried out. A pinned one gives the same bits in every kernel: it is never contracted
/// into an FMA, and it does not follow the kernel's choice between exact and approximate functions.
enum class Arithmetic : uint8_t { Free, PinnedExact, PinnedApproximate };

constexpr bool is_approximate(Arithmetic arithmetic, bool kernel_is) {
  return arithmetic == Arithmetic::Free ? kernel_is : arithmetic == Arithmetic::PinnedApproximate;
}

}  // namespace warpsmith
