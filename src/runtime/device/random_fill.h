#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/support/tensor_spec.h"

namespace warpsmith {

class Device;

/// What an input may hold. By default floats are signed, and integers span their type up to 8 bits and [-100, 100]
/// above.
struct InputRule {
  struct Range {
    double low = 0;
    double high = 0;  // included
  };
  /// Values are drawn evenly from it: the valid indices of an index input, or (0, 1) for a probability.
  std::optional<Range> range;
  /// Device memory with the input's layout, whose values are used as they are.
  const void* data = nullptr;
  /// The standard deviation of ordinary float values.
  double scale = 1;
  /// A weight: it is drawn afresh, and stays ordinary when the other inputs are made large, tiny or special.
  bool weight = false;
  /// Integers that never fall, from the low end of the range to the high: the offsets of ragged rows. Floats
  /// rise along each row, within the range.
  bool ascending = false;
  /// No two integers are equal within each run of this many, as in a permutation. It needs a range.
  int64_t distinct = 0;
  /// An integer that stands for something else, such as a pad token or an ignored label.
  struct Sentinel {
    int64_t value = 0;
    double share = 0;
  };
  std::vector<Sentinel> sentinels;
  /// Numbers in the problem's code, at which its behaviour may change.
  std::vector<double> constants;
  /// `data` is multiplied by a fresh factor, which keeps its signs, zeros and order.
  bool rescaled = false;
};

/// The kinds of input. A float input with a range is drawn from its range under all of them. Integers follow Rising,
/// Falling, Clustered and Constants.
enum class Pattern : uint8_t {
  Signed,     // about normal
  Positive,   // even in [0, 1), as torch.rand is
  Negative,   // all so far below zero that exp gives none of them
  Large,      // beyond what exp can take
  Tiny,       // below a norm's epsilon
  Offset,     // a mean far above the spread
  Sparse,     // mostly zero
  Tied,       // a few distinct values
  Nan,        // signed, with a few NaN
  Infinite,   // signed, with a few infinities of either sign
  Masked,     // signed, with many minus infinities
  Subnormal,  // below the type's smallest normal number
  Rising,     // each line is sorted, over more than exp can take
  Falling,
  Clustered,  // each line has a late maximum or a cluster far from the rest; most integers are one value
  Impulses,   // each line is nearly zero, but at its ends and at a few edges of tiles
  Leading,    // each line starts with a run of minus infinities, and ends finite
  Rectified,  // each line is zeros, alone or with numbers of one sign
  Constants,  // at and around the rule's constants, or else 1
  Halves,     // so few bits that arithmetic is exact, and lands on halves and thresholds
  Powers,     // signed powers of two
  Short,      // signed, and exact in TF32 and in 16 bits
  Wide,       // signed, out to the tails of activations
};
constexpr Pattern kLastPattern = Pattern::Wide;

/// The axes from `first` to `last`, taken as one, along which a pattern's lines run. Negative ones count from the end.
struct LineAxes {
  int first = -1;
  int last = -1;

  bool operator==(const LineAxes&) const = default;
};

std::string_view name_of(Pattern pattern);

/// Whether a number has at most 8 significant bits, so that its product with a `Halves` value is exact in float32.
bool has_few_bits(double value);

/// Fills all of `spec`'s span. The bytes depend only on the arguments, and are the same on every device.
void random_fill(Device& device, void* data, const TensorSpec& spec, const InputRule& rule, Pattern pattern,
                 uint64_t seed, LineAxes axes = {});

/// Compiles the kernel of `random_fill` ahead of its first use.
void prepare_random_fill(Device& device);

/// Unrelated seeds from one.
uint64_t derive_seed(uint64_t seed, uint64_t stream);
uint64_t fresh_seed();

}  // namespace warpsmith
