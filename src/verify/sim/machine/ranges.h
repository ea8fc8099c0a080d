#pragma once

#include <vector>

#include "verify/sim/machine/budget.h"
#include "verify/sim/simulator.h"

namespace warpsmith::sim {

struct Memory::Ranges {
  struct Range {
    Allocation allocation;
    /// While the allocation is not known to be initialised: a bit for each written byte, a word for each aligned 16.
    LazyZeros<uint16_t> written;
  };
  std::vector<Range> all;  // disjoint
};

}  // namespace warpsmith::sim
