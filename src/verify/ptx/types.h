#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace warpsmith::ptx {

// clang-format off
enum class Type : uint8_t {
  Pred,
  B1, B8, B16, B32, B64, B128,
  U4, U8, U16, U32, U64, U16x2,
  S4, S8, S16, S32, S64, S16x2,
  E4M3, E5M2, F16, BF16, TF32, F32, F64, E4M3x2, E5M2x2, F16x2, BF16x2,
};
// clang-format on

enum class Space : uint8_t { Generic, Register, Global, Const, Shared, Local, Param };

/// `name` has no leading dot.
std::optional<Type> type_named(std::string_view name);
std::optional<Space> space_named(std::string_view name);
std::string_view name_of(Type type);
std::string_view name_of(Space space);

constexpr int bits_of(Type type) {
  constexpr uint8_t kBits[] = {1,  1,  8,  16, 32, 64, 128, 4,  8,  16, 32, 64, 32, 4,  8,
                               16, 32, 64, 32, 8,  8,  16,  16, 32, 32, 64, 16, 16, 32, 32};
  return kBits[static_cast<int>(type)];
}
constexpr uint32_t bytes_of(Type type) { return (bits_of(type) + 7) / 8; }
constexpr bool is_signed(Type type) { return type >= Type::S4 && type <= Type::S16x2; }
constexpr bool is_float(Type type) { return type >= Type::E4M3; }

/// The type of each half of a packed pair; any other type is its own element.
constexpr Type element_of(Type type) {
  switch (type) {
    case Type::U16x2:
      return Type::U16;
    case Type::S16x2:
      return Type::S16;
    case Type::E4M3x2:
      return Type::E4M3;
    case Type::E5M2x2:
      return Type::E5M2;
    case Type::F16x2:
      return Type::F16;
    case Type::BF16x2:
      return Type::BF16;
    default:
      return type;
  }
}
constexpr bool is_packed(Type type) { return element_of(type) != type; }

}  // namespace warpsmith::ptx
