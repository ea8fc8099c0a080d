#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/support/hash.h"

namespace warpsmith::conformance {

/// The same numbers on every machine.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}
  uint64_t bits() { return mix(seed_, ++drawn_); }
  uint64_t below(uint64_t end) { return bits() % end; }

 private:
  uint64_t seed_;
  uint64_t drawn_ = 0;
};

/// A binary floating-point format; `exponent_bits` is 0 for any other type.
struct FloatFormat {
  /// Of one element of a PTX type.
  explicit FloatFormat(std::string_view type);

  int bits() const { return 1 + exponent_bits + fraction_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t infinity() const { return ((uint64_t{1} << exponent_bits) - 1) << fraction_bits; }
  bool is_nan(uint64_t pattern) const;
  double decode(uint64_t pattern) const;
  /// Cuts off what does not fit.
  uint64_t encode(double normal) const;
  double ulp(double value) const;

  int exponent_bits = 0;
  int fraction_bits = 0;
};

/// The width of the register that holds a PTX type or a kind of operand: 16, 32 or 64.
int register_bits(std::string_view kind);

/// Operand number `position` for `count` threads. The first threads get every pair of edge values and the others
/// random ones. A kind is a PTX type, "count" (0 to 79), "byte", "angle" (within pi), "divisor:TYPE" (neither 0 nor -1)
/// or "normal:TYPE".
std::vector<uint64_t> operand_values(std::string_view kind, int position, int count, Random& random);

std::string random_bytes(int bytes, Random& random);
/// Elements whose products and sums are exact in any order: whole numbers up to 4, for a float type.
std::string exact_elements(std::string_view type, int bytes, Random& random);
/// Elements of a float type between -1 and 1.
std::string real_elements(std::string_view type, int bytes, Random& random);

}  // namespace warpsmith::conformance
