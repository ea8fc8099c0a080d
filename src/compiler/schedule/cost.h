#pragma once

#include "compiler/schedule/validate.h"

namespace warpsmith::schedule {

/// The cost model's view of one launch. It ranks plans; it is not a measurement.
struct Estimate {
  double microseconds = 0;
  int registers = 0;  // for each thread
  int resident = 0;   // blocks on a multiprocessor
};

/// Validates the kernel first.
Estimate estimate(const Kernel& kernel, const Target& target);

}  // namespace warpsmith::schedule
