#pragma once

#include "verify/judge/trace.h"

/// Follows values through the operators of a trace.
namespace warpsmith {

/// What the code does with one input.
struct Uses {
  /// Of a scatter that overwrites, whose result PyTorch leaves open where two indices are equal.
  enum class Overwrites : uint8_t { No, InRows, Anywhere };

  std::optional<int64_t> bound;  // the shortest dimension that its values index as they are
  bool indexes = false;          // they, or integers made of them, are indices or sizes
  bool computed_with = false;    // other integers are made of them
  Overwrites overwrites = Overwrites::No;
  std::optional<int64_t> positions;  // it is compared with this many, as a length is
  bool searched = false;             // a binary search takes it to be sorted
  bool positive = false;             // it reaches a root, a logarithm or a divisor, or is a variance
};

std::vector<Uses> uses_of(const Trace& trace);

/// The numbers at which the code's behaviour may change.
std::vector<double> constants_of(const Trace& trace);

/// The numbers that one input, or what is made of it alone, is compared with or clamped to.
std::vector<double> thresholds_of(const Trace& trace, int input);

/// Of a counter that starts at `first`: that, and then the later counts at which the code's behaviour may change.
/// Empty unless each call only adds one to it, since no other count is known to be reached.
std::vector<double> milestones_of(const Trace& trace, int input, double first);

/// Whether the code rounds or compares floats, and only such as are computed without error from `Pattern::Halves`
/// arguments and `Pattern::Powers` weights.
bool has_exact_jumps(const Trace& trace, const std::vector<InputRule>& rules);

/// Whether each of these GEMMs and convolutions reads the inputs as they are, and has no scale or sum after it that a
/// kernel could fold into its operands.
bool gemms_read_inputs(const Trace& trace, const std::vector<const OperatorCall*>& gemms);

}  // namespace warpsmith
