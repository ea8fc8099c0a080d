#include "verify/ptx/types.h"

#include <array>

namespace warpsmith::ptx {
namespace {

constexpr std::array<std::string_view, 30> kTypeNames = {
    "pred", "b1",  "b8",    "b16",  "b32", "b64", "b128",   "u4",     "u8",    "u16",
    "u32",  "u64", "u16x2", "s4",   "s8",  "s16", "s32",    "s64",    "s16x2", "e4m3",
    "e5m2", "f16", "bf16",  "tf32", "f32", "f64", "e4m3x2", "e5m2x2", "f16x2", "bf16x2"};
constexpr std::array<std::string_view, 7> kSpaceNames = {"generic", "reg",   "global", "const",
                                                         "shared",  "local", "param"};

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  for (size_t i = 0; i < kTypeNames.size(); ++i) {
    if (kTypeNames[i] == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

std::optional<Space> space_named(std::string_view name) {
  if (name == "shared::cta" || name == "shared::cluster") return Space::Shared;
  if (name == "param::entry" || name == "param::func") return Space::Param;
  for (size_t i = 1; i < kSpaceNames.size(); ++i) {
    if (kSpaceNames[i] == name) return static_cast<Space>(i);
  }
  return std::nullopt;
}

std::string_view name_of(Type type) { return kTypeNames[static_cast<size_t>(type)]; }
std::string_view name_of(Space space) { return kSpaceNames[static_cast<size_t>(space)]; }

}  // namespace warpsmith::ptx
