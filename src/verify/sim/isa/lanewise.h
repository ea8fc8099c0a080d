#pragma once

#include <type_traits>
#include <utility>

#include "verify/sim/machine/machine.h"

namespace warpsmith::sim {

inline constexpr Row kLaneBits = [] {
  Row bits = {};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = lane_bit(lane);
  return bits;
}();

inline Mask true_lanes(const Row& predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= predicate[lane] & kLaneBits[lane];
  return mask;
}

void blend_lanes(Row& to, const Row& from, Mask lanes);

inline void write_lanes(Row& to, const Row& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
  } else {
    blend_lanes(to, from, lanes);
  }
}

constexpr uint32_t predicate_of(bool value) { return value ? kAllLanes : 0; }
constexpr uint32_t kCanonicalNan = 0x7fffffff;
inline uint32_t canonical_bits(float value) { return value != value ? kCanonicalNan : std::bit_cast<uint32_t>(value); }

/// The low bits of `value` as a `type`, extended by its signedness.
constexpr int64_t extend(uint64_t value, Type type) {
  int unused = 64 - bits_of(type);
  return is_signed(type) ? static_cast<int64_t>(value << unused) >> unused
                         : static_cast<int64_t>(value << unused >> unused);
}

template <class T>
[[gnu::always_inline]] inline T lane_value(const Row* rows, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(rows[0][lane] | uint64_t{rows[1][lane]} << 32);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(rows[0][lane]);
  } else {
    return static_cast<T>(rows[0][lane]);
  }
}

/// Runs F on r[1], r[2], ... into r[0]. It runs on all 32 lanes, so that the host can vectorise it: F must be harmless
/// on any bits.
template <class F, class Result, class... Arguments, size_t... Index>
[[gnu::always_inline]] inline void map_rows(Warp& warp, const Op& op, Mask lanes, std::index_sequence<Index...>) {
  const Row* sources[] = {warp.rows + op.r[Index + 1]...};
  Row low;
  Row high;
  for (int lane = 0; lane < kLanes; ++lane) {
    Result result = F{}(lane_value<Arguments>(sources[Index], lane)...);
    if constexpr (sizeof(Result) == 8) {
      low[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(result));
      high[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(result) >> 32);
    } else if constexpr (std::is_same_v<Result, float>) {
      low[lane] = canonical_bits(result);
    } else if constexpr (std::is_same_v<Result, bool>) {
      low[lane] = predicate_of(result);
    } else {
      low[lane] = static_cast<uint32_t>(result);
    }
  }
  write_lanes(warp.rows[op.r[0]], low, lanes);
  if constexpr (sizeof(Result) == 8) write_lanes(warp.rows[op.r[0] + 1], high, lanes);
}

template <class F, class Result, class... Arguments>
Handler lanewise_with(Result (F::*)(Arguments...) const) {
  return [](Warp& warp, const Op& op, Mask lanes) {
    map_rows<F, Result, Arguments...>(warp, op, lanes, std::index_sequence_for<Arguments...>());
  };
}

/// The fast handler for a common instruction, from a lambda on typed values. Rare ones use a ScalarFunction.
template <class F>
Handler lanewise(F) {
  return lanewise_with(&F::operator());
}

/// Calls `op.scalar` for each lane, with the host rounding as the instruction says.
void run_scalar(Warp& warp, const Op& op, Mask lanes);
void copy_row(Warp& warp, const Op& op, Mask lanes);
void copy_two_rows(Warp& warp, const Op& op, Mask lanes);
void do_nothing(Warp& warp, const Op& op, Mask lanes);

/// Sets the host's rounding while it lives.
class HostRounding {
 public:
  explicit HostRounding(Rounding rounding);
  ~HostRounding();
  HostRounding(const HostRounding&) = delete;
  HostRounding& operator=(const HostRounding&) = delete;

 private:
  bool changed_;
};

}  // namespace warpsmith::sim
