#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace warpsmith {

/// E4M3FNUZ is the form of AMD's checkpoints: E4M3's values halved, with NaN in the place of minus zero.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, E4M3, E4M3FNUZ, E5M2, F16, BF16, F32, F64 };

/// The name used in every text form: "f32", "bf16", "bool", ...
std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);
int size_of(DType type);

constexpr bool is_float(DType type) { return type >= DType::E4M3; }
constexpr bool is_fp8(DType type) { return type >= DType::E4M3 && type <= DType::E5M2; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }

/// The 8- and 16-bit floats are only stored, and compute as f32.
constexpr bool is_narrow_float(DType type) { return is_fp8(type) || is_half(type); }
constexpr DType compute_type(DType type) { return is_narrow_float(type) ? DType::F32 : type; }

/// The distance from 1 to the next value of a float type.
double epsilon_of(DType type);
double largest_finite(DType type);
double smallest_normal(DType type);

/// The value of a float type nearest to `value`, ties to even. Both forms of E4M3 have no infinity, and overflow to
/// NaN.
double round_to(DType type, double value);
/// `value` wrapped into an integer type, or tested against zero for bool.
int64_t wrap_to(DType type, int64_t value);
int64_t lowest_integer(DType type);
int64_t highest_integer(DType type);

/// Element `index` of an array of `type` in host memory. The real forms take any type; the integer forms take no float.
double read_real(DType type, const void* data, int64_t index);
int64_t read_integer(DType type, const void* data, int64_t index);
void write_real(DType type, void* data, int64_t index, double value);
void write_integer(DType type, void* data, int64_t index, int64_t value);

}  // namespace warpsmith
