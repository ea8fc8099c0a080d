#pragma once

#include <string>

#include "runtime/device/diagnosis.h"
#include "verify/judge/arena.h"

namespace warpsmith {

struct CompareOptions {
  Precision precision;
  Pattern pattern = Pattern::Signed;  // of the inputs
  uint8_t poison = 0xff;              // what the outputs held before the call
  uint64_t seed = 0;
  bool with_loose = false;  // also run KernelBench's test
  bool only_loose = false;  // and no other
  bool own_terms = false;   // hold each element to its own terms, however the others lie
  bool exact = false;       // the inputs meet no rounding error, so moving them excuses nothing
  /// Where NaN passes through a backward pass, PyTorch's finite gradients are arbitrary, and only the rest count.
  enum class Gradients : uint8_t { No, OfSpecials, OfArbitrary } gradients = Gradients::No;
  /// Empty, or for each output a size that its terms are known to have, though they cancel.
  std::vector<double> terms;
};

struct Comparison {
  std::string mismatch;                // where and how the outputs are wrong; empty if they are right
  Diagnosis diagnosis;                 // of that
  int output = -1;                     // that it is in
  bool only_underflow = true;          // no error in any output is more than flushing to zero can cause
  bool only_float32_underflow = true;  // nor more than flushing in float32 can
  double error = 0;                    // the worst, as a share of its tolerance
  int64_t excused = 0;                 // elements on which the reference itself is ill-conditioned
  bool used_slack = false;             // it passed only by the allowance for the pattern
  bool blunt = false;                  // the tolerance is about as large as the values
  bool loose = true;
  std::vector<double> sizes;  // the mean of each output's |exact|
};

/// The reference failed on these inputs.
class BrokenReference : public Undecided {
 public:
  using Undecided::Undecided;
};

/// Compares the outputs in `arena` with the reference's for the inputs there.
Comparison compare(const Arena& arena, const Reference& reference, const CompareOptions& options);
/// Likewise, and any valid answer passes where the instance leaves one open. The problem's declarations hold.
Comparison compare(const Arena& arena, const Instance& instance, const CompareOptions& options);

/// Whether the inputs hold NaN or infinities.
bool has_specials(Pattern pattern);

/// Runs the reference on `inputs`, and insists that it covers every output of `arena` once.
void each_piece(const Arena& arena, const Reference& reference, InputPointers inputs, const ReferenceRequest& request,
                const ExpectedSink& sink);

/// Throws a BrokenReference if the reference refuses the inputs in `arena`.
void try_reference(const Arena& arena, const Reference& reference);

}  // namespace warpsmith
