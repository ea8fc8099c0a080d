// Quantised weights: small integers that are cut out of packed words.
#pragma once

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// Whole numbers up to this size are exact in bf16, the narrowest float.
constexpr int64_t kLargestExact = 256;

/// `times` * (the `bits` bits of `word` from bit `shift` on) + `plus`.
struct BitField {
  TermId word = -1;
  Index shift;
  int bits = 0;
  bool is_signed = false;
  int64_t times = 1;
  int64_t plus = 0;

  Range range() const;
};

/// A float term as a field of up to 8 bits, if it converts one, and perhaps adds a whole number. No step of it wraps
/// round or rounds.
std::optional<BitField> converted_field(const Terms& terms, TermId id);

/// `region` with each choice by position among the fields of one word, as stacking or joining them gives, made into one
/// field whose shift depends on the position.
Region with_merged_fields(const Region& region);

/// `region` with each conversion of a small bit field to a float done without the slow conversion unit: the field is
/// masked into the fraction of a float whose exponent gives its lowest bit the weight 1, and that float's leading 1 is
/// taken off again. The values are exactly the same.
Region with_quick_dequantizing(const Region& region);

}  // namespace warpsmith::strategy
