#pragma once

#include <string>

#include "verify/sim/tensor_map.h"
#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

/// The simulator's form of the 128 bytes of a tensor map. A kernel may build one from zeros, so none is trusted.
struct TensorMap {
  static constexpr uint32_t kMaxRank = 5;

  uint64_t address = 0;
  std::array<uint64_t, kMaxRank> sizes = {};
  std::array<uint64_t, kMaxRank - 1> strides = {};
  std::array<uint32_t, kMaxRank> box = {};
  std::array<uint32_t, kMaxRank> element_strides = {};
  uint8_t rank = 0;
  TensorMapSpec::Element element = {};
  TensorMapSpec::Swizzle swizzle = {};
  uint8_t fills_with_nan = 0;
  uint32_t unused = 0;

  /// Why the driver would refuse it; empty if it is valid.
  std::string defect() const;
  Type type() const;
  /// The bytes over which 16-byte chunks are permuted; 16 without a swizzle.
  uint32_t swizzle_span() const { return 16 << static_cast<int>(swizzle); }
};
static_assert(sizeof(TensorMap) == 128);

/// Where the swizzle of `span` bytes puts a shared address. The pattern starts at 128-byte row `base_row`.
constexpr uint32_t swizzled(uint32_t address, uint32_t span, uint32_t base_row = 0) {
  return address ^ (((address >> 7) - base_row) & (span / 16 - 1)) << 4;
}

}  // namespace warpsmith::sim
