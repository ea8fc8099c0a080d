// Element types and conversions. ../templates.cpp says how to read this file.
// An element has a Value type that it computes in, lies in memory as Stored, and is moved about as Bits.

alias Value<e4m3|e4m3fnuz|e5m2|f16|bf16> = float
alias Value<T> = T
alias Vector<T, Width> = ws::Value<T>[Width]
alias size<bool|uint8_t|int8_t|e4m3|e4m3fnuz|e5m2> = 1
alias size<int16_t|uint16_t|f16|bf16> = 2
alias size<int|uint|float> = 4
alias size<int64_t|uint64_t|double|uvec2> = 8
alias size<uvec4> = 16
alias unsigned<1> = uint8_t
alias unsigned<2> = uint16_t
alias unsigned<4> = uint
alias unsigned<8> = uint64_t
alias Stored<T> = ws::unsigned<ws::size<T>>
alias Bits<int64_t|double> = uint64_t
alias Bits<T> = uint

template widen<bool>
bool ws::widen<bool>(uint bits) { return bits != 0u; }

template widen<float>
float ws::widen<float>(uint bits) { return uintBitsToFloat(bits); }

template widen<double>
double ws::widen<double>(uint64_t bits) { return uint64BitsToDouble(bits); }

template widen<bf16>
float ws::widen<bf16>(uint bits) { return uintBitsToFloat(bits << 16); }

// unpackHalf2x16 may flush subnormal numbers.
template widen<f16>
float ws::widen<f16>(uint bits) {
  const uint size = bits & 0x7fffu;
  const uint wide = size < 0x400u ? floatBitsToUint(float(size) * (1.0 / 16777216))
                                  : (size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23);
  return uintBitsToFloat(wide | (bits & 0x8000u) << 16);
}

template widen<e5m2>
float ws::widen<e5m2>(uint bits) { return ws::widen<f16>(bits << 8); }

template widen<e4m3>
float ws::widen<e4m3>(uint bits) {
  return 256 * ws::widen<f16>((bits & 0x7fu) == 0x7fu ? 0x7e00u : (bits & 0x80u) << 8 | (bits & 0x7fu) << 7);
}

template widen<e4m3fnuz>
float ws::widen<e4m3fnuz>(uint bits) {
  return 128 * ws::widen<f16>(bits == 0x80u ? 0x7e00u : (bits & 0x80u) << 8 | (bits & 0x7fu) << 7);
}

template widen<T>
T ws::widen<T>(ws::Bits<T> bits) { return T(bits); }

// The bits of the float nearest to |x| that has so many bits of mantissa and this bias, ties to even. Vulkan leaves
// the rounding of its own conversions to the driver.
template rounded_size
uint ws::rounded_size(float x, int mantissa, int bias) {
  const uint size = floatBitsToUint(x) & 0x7fffffffu;
  const int dropped = 23 - mantissa;
  const uint scaled = size - uint(127 - bias << 23);
  const uint normal = scaled + (1u << dropped - 1) - 1u + (scaled >> dropped & 1u) >> dropped;
  const float step_count = uintBitsToFloat(size) * uintBitsToFloat(uint(126 + bias + mantissa) << 23);
  return size < uint(128 - bias << 23) ? uint(roundEven(step_count)) : normal;
}

template narrow<float>
uint ws::narrow<float>(float x) { return floatBitsToUint(x); }

template narrow<double>
uint64_t ws::narrow<double>(double x) { return doubleBitsToUint64(x); }

template narrow<bf16>
uint ws::narrow<bf16>(float x) {
  const uint bits = floatBitsToUint(x);
  return bits << 1 > 0xff000000u ? 0x7fffu : bits + 0x7fffu + (bits >> 16 & 1u) >> 16;
}

template narrow<f16>
uint ws::narrow<f16>(float x) {
  return isnan(x) ? 0x7fffu : floatBitsToUint(x) >> 16 & 0x8000u | min(ws::rounded_size(x, 10, 15), 0x7c00u);
}

template narrow<e5m2>
uint ws::narrow<e5m2>(float x) {
  return isnan(x) ? 0x7fu : floatBitsToUint(x) >> 24 & 0x80u | min(ws::rounded_size(x, 2, 15), 0x7cu);
}

// As in PyTorch, a number that is too large becomes NaN.
template narrow<e4m3>
uint ws::narrow<e4m3>(float x) { return floatBitsToUint(x) >> 24 & 0x80u | min(ws::rounded_size(x, 3, 7), 0x7fu); }

template narrow<e4m3fnuz>
uint ws::narrow<e4m3fnuz>(float x) {
  const uint size = ws::rounded_size(x, 3, 8);
  return size > 0x7fu ? 0x80u : size == 0u ? 0u : floatBitsToUint(x) >> 24 & 0x80u | size;
}

template narrow<T:int8_t|int16_t>
uint ws::narrow<T>(T x) { return uint(x) & (1u << 8 * ws::size<T>) - 1u; }

template narrow<T>
ws::Bits<T> ws::narrow<T>(T x) { return ws::Bits<T>(x); }

template round_to<T>
float ws::round_to<T>(float x) { return ws::widen<T>(ws::narrow<T>(x)); }

template cast<bool, From:float|double>
bool ws::cast<bool, From>(From x) { return ws::narrow<From>(x) << 1 != 0; }

// It saturates, and NaN gives 0. Vulkan defines neither.
template cast<To:int|int64_t, From:float|double>
To ws::cast<To, From>(From x) {
  const To lowest = To(1) << 8 * ws::size<To> - 1;
  return isnan(x) ? To(0) : x <= From(lowest) ? lowest : x >= -From(lowest) ? ~lowest : To(x);
}

// A float becomes a small integer by way of a wide one, so that it wraps as it does in PyTorch.
template cast<uint8_t, From:float|double>
uint8_t ws::cast<uint8_t, From>(From x) { return uint8_t(ws::cast<int64_t, From>(x)); }

template cast<To:int8_t|int16_t, From:float|double>
To ws::cast<To, From>(From x) { return To(ws::cast<int, From>(x)); }

template cast<To, From>
To ws::cast<To, From>(From x) { return To(x); }

// `quot` and `rem` take numbers that are never negative.
template quot<T>
T ws::quot<T>(T a, T b) { return T(ws::Bits<T>(a) / ws::Bits<T>(b)); }

template rem<T>
T ws::rem<T>(T a, T b) { return T(ws::Bits<T>(a) % ws::Bits<T>(b)); }

template floor_quot<T>
T ws::floor_quot<T>(T a, T b) { return ws::floor_div<T>(a, b); }

template floor_rem<T>
T ws::floor_rem<T>(T a, T b) { return ws::remainder<T>(a, b); }

template fault
layout(binding = 1) buffer ws_Fault { uint ws_fault; };

// An index that came from data. A shader can't stop, so one out of range is reported and replaced.
template checked_index<Index>
Index ws::checked_index<Index>(int64_t value, int64_t bound, bool used) {
  const bool is_inside = uint64_t(value) < uint64_t(bound);
  if (used && !is_inside) ws::fault = 1u;
  return used && is_inside ? Index(value) : Index(0);
}

// Neighbours are in one subgroup, which gl_LocalInvocationIndex does not promise.
template thread
int ws::thread() { return int(gl_SubgroupID) * ws_subgroup + int(gl_SubgroupInvocationID); }
