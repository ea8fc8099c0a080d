#pragma once

#include "verify/judge/problem.h"

namespace warpsmith {

/// A direction through one input, along which a pattern can run.
struct Line {
  int input = 0;
  LineAxes axes;
  int64_t length = 0;
};

/// Along each axis of each argument that is drawn, and with `merged` along its last few as one. The rows of each come
/// first, and then the longest.
std::vector<Line> lines_of(const Signature& signature, const std::vector<Extents>& example, bool merged);

/// Whether an input holds floats that are drawn with no range.
bool takes_patterns(const Signature& signature, size_t input);
bool draws_every_float(const Signature& signature);

}  // namespace warpsmith
