#include "verify/sim/isa/transfer.h"

#include <cstring>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/machine/grid.h"
#include "verify/sim/translate/translator.h"

namespace warpsmith::sim {
namespace {

uint64_t reduce_floats(uint64_t a, uint64_t b, Reduction reduction, Type type, bool flushes) {
  auto flush = [&](uint64_t bits) { return flushes ? flush_subnormal(bits, type) : bits; };
  double x = float_value(flush(a), type);
  double y = float_value(flush(b), type);
  double result = reduction == Reduction::Min   ? float_minimum(x, y)
                  : reduction == Reduction::Max ? float_maximum(x, y)
                                                : x + y;
  return flush(float_bits(result, type));
}

uint64_t reduce_integers(uint64_t a, uint64_t b, Reduction reduction, Type type) {
  bool less = is_signed(type) ? extend(a, type) < extend(b, type) : a < b;
  switch (reduction) {
    case Reduction::Add:
      return a + b;
    case Reduction::Min:
      return less ? a : b;
    case Reduction::Max:
      return less ? b : a;
    case Reduction::Increment:
      return a >= b ? 0 : a + 1;
    case Reduction::Decrement:
      return a == 0 || a > b ? b : a - 1;
    case Reduction::And:
      return a & b;
    case Reduction::Or:
      return a | b;
    default:
      return a ^ b;
  }
}

}  // namespace

void registers_to_bytes(const Warp& warp, std::span<const Reg> rows, Type type, int lane, std::byte* bytes) {
  uint32_t each = std::min(bytes_of(type), 4U);
  for (Reg row : rows) {
    each == 4 ? std::memcpy(bytes, &warp.rows[row][lane], 4) : std::memcpy(bytes, &warp.rows[row][lane], each);
    bytes += each;
  }
}

void bytes_to_registers(Warp& warp, std::span<const Reg> rows, Type type, int lane, const std::byte* bytes) {
  uint32_t each = std::min(bytes_of(type), 4U);
  for (Reg row : rows) {
    uint32_t value = 0;
    std::memcpy(&value, bytes, each);
    warp.rows[row][lane] = each == 4 ? value : static_cast<uint32_t>(extend(value, type));
    bytes += each;
  }
}

uint32_t take_vector_type(Translator& t) {
  uint32_t length = t.vector_length();
  t.op.type = t.type();
  t.op.size = length * bytes_of(t.op.type);
  if (bits_of(t.op.type) < 8 || t.op.size > sizeof(LaneBytes)) t.unsupported();
  return length;
}

std::unique_lock<std::mutex> lock_place(Warp& warp, const Place& place) {
  if (place.region->space != Space::Global) return {};
  return std::unique_lock(warp.cluster->grid.stripe_of(place.host).mutex);
}

uint64_t mix_into_signature(uint64_t signature, const Place& place, const std::byte* bytes, uint32_t count) {
  constexpr uint64_t kPrime = 0x100000001b3;
  signature = (signature ^ reinterpret_cast<uint64_t>(place.host)) * kPrime;
  for (uint32_t i = 0; i < count; ++i) signature = (signature ^ static_cast<uint64_t>(bytes[i])) * kPrime;
  return signature;
}

void write_weak(Warp& warp, const Op& op, int lane, const Place& place, const void* from, uint32_t bytes) {
  if (Detector* detector = warp.detector())
    return detector->touch(detector->actor(warp, op, lane, Use::Write), place, bytes,
                           static_cast<const std::byte*>(from));
  std::memcpy(place.host, from, bytes);
}

Reduction take_reduction(Translator& t) {
  t.take("noftz");
  return static_cast<Reduction>(t.require({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"}));
}

void reduce_into(const Place& place, const std::byte* operand, uint64_t bytes, Reduction reduction, Type type) {
  if (reduction == Reduction::Exchange) {
    std::memmove(place.host, operand, bytes);
    return;
  }
  type = element_of(type);
  uint32_t each = std::min(bytes_of(type), 8U);
  bool flushes = type == Type::F32 && place.region->space == Space::Global;
  for (uint64_t at = 0; at + each <= bytes; at += each) {
    uint64_t a = 0;
    uint64_t b = 0;
    std::memcpy(&a, place.host + at, each);
    std::memcpy(&b, operand + at, each);
    a = is_float(type) ? reduce_floats(a, b, reduction, type, flushes) : reduce_integers(a, b, reduction, type);
    std::memcpy(place.host + at, &a, each);
  }
}

}  // namespace warpsmith::sim
