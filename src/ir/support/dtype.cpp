#include "ir/support/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

struct TypeFacts {
  std::string_view name;
  int size;
  int fraction_bits = 0;
  int bias = 0;
};

constexpr std::array<TypeFacts, 13> kTypes = {{{"bool", 1},
                                               {"u8", 1},
                                               {"i8", 1},
                                               {"i16", 2},
                                               {"i32", 4},
                                               {"i64", 8},
                                               {"e4m3", 1, 3, 7},
                                               {"e4m3fnuz", 1, 3, 8},
                                               {"e5m2", 1, 2, 15},
                                               {"f16", 2, 10, 15},
                                               {"bf16", 2, 7, 127},
                                               {"f32", 4, 23, 127},
                                               {"f64", 8, 52, 1023}}};

const TypeFacts& facts(DType type) { return kTypes[static_cast<size_t>(type)]; }

template <class T>
T element(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void set_element(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

double narrow_value(DType type, int bits) {
  const TypeFacts& format = facts(type);
  const int sign = 1 << (8 * format.size - 1);
  if (type == DType::E4M3FNUZ && bits == sign) return NAN;
  const int one = 1 << format.fraction_bits;
  const int exponent = bits % sign / one;
  double magnitude =
      std::ldexp(bits % one + (exponent == 0 ? 0 : one), std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude > largest_finite(type)) magnitude = bits % one == 0 ? INFINITY : NAN;
  return bits >= sign ? -magnitude : magnitude;
}

int narrow_bits(DType type, double rounded) {
  const TypeFacts& format = facts(type);
  const int sign = 1 << (8 * format.size - 1);
  if (std::isnan(rounded)) return type == DType::E4M3FNUZ ? sign : sign - 1;
  const double magnitude = std::min(std::fabs(rounded), std::ldexp(2.0, format.bias + (type == DType::E4M3 ? 1 : 0)));
  const int exponent = std::ilogb(std::max(magnitude, smallest_normal(type)));
  return (std::signbit(rounded) ? sign : 0) + ((exponent + format.bias - 1) << format.fraction_bits) +
         static_cast<int>(std::ldexp(magnitude, format.fraction_bits - exponent));
}

}  // namespace

std::string_view name_of(DType type) { return facts(type).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int size_of(DType type) { return facts(type).size; }

double epsilon_of(DType type) { return std::ldexp(1.0, -facts(type).fraction_bits); }

double largest_finite(DType type) {
  if (type == DType::E4M3FNUZ) return 240;
  return type == DType::E4M3 ? 448 : std::ldexp(2 - epsilon_of(type), facts(type).bias);
}

double smallest_normal(DType type) { return std::ldexp(1.0, 1 - facts(type).bias); }

double round_to(DType type, double value) {
  if (type == DType::F64 || std::isnan(value)) return value;
  if (type == DType::E4M3FNUZ && std::fabs(value) <= smallest_normal(type) * epsilon_of(type) / 2) return 0;
  if (value == 0) return value;
  const int step = std::max(std::ilogb(value), 1 - facts(type).bias) - facts(type).fraction_bits;
  const double rounded = std::isinf(value) ? value : std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
  if (std::fabs(rounded) <= largest_finite(type)) return rounded;
  return type == DType::E4M3 || type == DType::E4M3FNUZ ? NAN : std::copysign(INFINITY, value);
}

int64_t wrap_to(DType type, int64_t value) {
  if (type == DType::Bool) return value != 0 ? 1 : 0;
  if (type == DType::U8) return value & 255;
  const int unused = 64 - 8 * size_of(type);
  return static_cast<int64_t>(static_cast<uint64_t>(value) << unused) >> unused;
}

int64_t highest_integer(DType type) {
  if (type == DType::Bool) return 1;
  if (type == DType::U8) return 255;
  return std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type));
}

int64_t lowest_integer(DType type) { return type <= DType::U8 ? 0 : -highest_integer(type) - 1; }

double read_real(DType type, const void* data, int64_t index) {
  switch (type) {
    case DType::E4M3:
    case DType::E4M3FNUZ:
    case DType::E5M2:
      return narrow_value(type, element<uint8_t>(data, index));
    case DType::F16:
      return narrow_value(type, element<uint16_t>(data, index));
    case DType::BF16:
      return std::bit_cast<float>(uint32_t{element<uint16_t>(data, index)} << 16);
    case DType::F32:
      return element<float>(data, index);
    case DType::F64:
      return element<double>(data, index);
    default:
      return static_cast<double>(read_integer(type, data, index));
  }
}

int64_t read_integer(DType type, const void* data, int64_t index) {
  ensure(!is_float(type), "read_integer on a float array");
  int64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(data) + index * size_of(type), size_of(type));
  return wrap_to(type, bits);
}

void write_real(DType type, void* data, int64_t index, double value) {
  switch (type) {
    case DType::E4M3:
    case DType::E4M3FNUZ:
    case DType::E5M2:
      return set_element<uint8_t>(data, index, narrow_bits(type, round_to(type, value)));
    case DType::F16:
      return set_element<uint16_t>(data, index, narrow_bits(type, round_to(type, value)));
    case DType::BF16:
      return set_element<uint16_t>(data, index,
                                   std::bit_cast<uint32_t>(static_cast<float>(round_to(type, value))) >> 16);
    case DType::F32:
      return set_element(data, index, static_cast<float>(value));
    case DType::F64:
      return set_element(data, index, value);
    case DType::Bool:
      return write_integer(type, data, index, value != 0 ? 1 : 0);
    default:
      return write_integer(type, data, index, static_cast<int64_t>(value));
  }
}

void write_integer(DType type, void* data, int64_t index, int64_t value) {
  ensure(!is_float(type), "write_integer on a float array");
  const int64_t wrapped = wrap_to(type, value);
  std::memcpy(static_cast<char*>(data) + index * size_of(type), &wrapped, size_of(type));
}

}  // namespace warpsmith
