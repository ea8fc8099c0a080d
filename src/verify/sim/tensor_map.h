#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace warpsmith::sim {

/// The arguments of cuTensorMapEncodeTiled. Each enumerator has the driver's value; dimension 0 is the innermost.
struct TensorMapSpec {
  enum class Element : uint8_t { U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16, F32Ftz, TF32, TF32Ftz };
  enum class Swizzle : uint8_t { None, Bytes32, Bytes64, Bytes128 };

  Element element = Element::U8;
  void* address = nullptr;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> strides;  // in bytes, of dimensions 1 and up
  std::vector<uint32_t> box;
  std::vector<uint32_t> element_strides;  // empty means all 1
  Swizzle swizzle = Swizzle::None;
  bool fill_with_nan = false;
};

/// The simulator's own 128 bytes for a CUtensorMap. What the driver would refuse is an InputError.
std::array<std::byte, 128> encode_tensor_map(const TensorMapSpec& spec);

}  // namespace warpsmith::sim
