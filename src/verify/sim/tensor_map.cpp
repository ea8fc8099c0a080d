#include "verify/sim/tensor_map.h"

#include "ir/support/error.h"
#include "verify/sim/isa/tensor_layout.h"

namespace warpsmith::sim {

Type TensorMap::type() const {
  constexpr Type kTypes[] = {Type::U8,  Type::U16, Type::U32,  Type::S32, Type::U64,  Type::S64, Type::F16,
                             Type::F32, Type::F64, Type::BF16, Type::F32, Type::TF32, Type::TF32};
  return kTypes[static_cast<int>(element)];
}

std::string TensorMap::defect() const {
  if (rank < 1 || rank > kMaxRank) return fmt::format("it has {} dimensions, and may have 1 to {}", rank, kMaxRank);
  if (element > TensorMapSpec::Element::TF32Ftz) return "its element type is unknown";
  if (swizzle > TensorMapSpec::Swizzle::Bytes128) return "its swizzle is unknown";
  if (address % 16 != 0) return "its address is not a multiple of 16";
  for (int i = 0; i < rank; ++i) {
    if (sizes[i] < 1 || sizes[i] > uint64_t{1} << 32)
      return fmt::format("size {} is {}, and may be 1 to 2^32", i, sizes[i]);
    if (box[i] < 1 || box[i] > 256) return fmt::format("box size {} is {}, and may be 1 to 256", i, box[i]);
    if (element_strides[i] < 1 || element_strides[i] > 8) {
      return fmt::format("element stride {} is {}, and may be 1 to 8", i, element_strides[i]);
    }
    if (i > 0 && (strides[i - 1] % 16 != 0 || strides[i - 1] >> 40 != 0)) {
      return fmt::format("the stride of dimension {} is {} bytes, and must be a multiple of 16 below 2^40", i,
                         strides[i - 1]);
    }
  }
  uint32_t row_bytes = box[0] * bytes_of(type());
  if (row_bytes % 16 != 0)
    return fmt::format("a row of its box has {} bytes, which is not a multiple of 16", row_bytes);
  if (swizzle != TensorMapSpec::Swizzle::None && row_bytes > swizzle_span()) {
    return fmt::format("a row of its box has {} bytes, more than its swizzle's {}", row_bytes, swizzle_span());
  }
  if (fills_with_nan != 0 && !is_float(type())) return "it fills integers with NaN";
  return "";
}

std::array<std::byte, 128> encode_tensor_map(const TensorMapSpec& spec) {
  size_t rank = spec.sizes.size();
  if (rank < 1 || rank > TensorMap::kMaxRank || spec.strides.size() != rank - 1 || spec.box.size() != rank ||
      (!spec.element_strides.empty() && spec.element_strides.size() != rank)) {
    fail("a tensor map needs 1 to {} sizes, as many box sizes and one stride fewer, not {}, {} and {}",
         TensorMap::kMaxRank, rank, spec.box.size(), spec.strides.size());
  }
  TensorMap map{.address = reinterpret_cast<uint64_t>(spec.address),
                .element_strides = {1, 1, 1, 1, 1},
                .rank = static_cast<uint8_t>(rank),
                .element = spec.element,
                .swizzle = spec.swizzle,
                .fills_with_nan = spec.fill_with_nan};
  for (size_t i = 0; i < rank; ++i) {
    map.sizes[i] = spec.sizes[i];
    map.box[i] = spec.box[i];
    if (i > 0) map.strides[i - 1] = spec.strides[i - 1];
    if (!spec.element_strides.empty()) map.element_strides[i] = spec.element_strides[i];
  }
  if (std::string defect = map.defect(); !defect.empty()) fail("a tensor map is not valid: {}", defect);
  return std::bit_cast<std::array<std::byte, 128>>(map);
}

}  // namespace warpsmith::sim
