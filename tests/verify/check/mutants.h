#pragma once

#include <string>
#include <vector>

#include "verify/check/check.h"

namespace warpsmith {

/// A kernel of tests/verify/check/kernels with one barrier, wait or fence removed or weakened, or as it is.
struct Mutant {
  std::string file;
  int line = 0;      // 0 for the original
  std::string call;  // such as "__syncthreads"
  std::string change;
  std::string why_safe;  // from a comment on the line: "// safe if CHANGE, CHANGE: REASON"
  std::string text;

  bool safe() const { return line == 0 || !why_safe.empty(); }
  std::string name() const;
  /// An unsafe mutant's result is not checked, so that only a hazard can give it away. `on_gpu` bounds every wait.
  Executable executable(bool on_gpu) const;
};

/// Each original, followed by its mutants. It reads the kernels from the working directory.
std::vector<Mutant> all_mutants();
/// The simulator's report on each.
std::vector<CheckReport> check_mutants(const std::vector<Mutant>& mutants);

}  // namespace warpsmith
