#include "verify/sim/isa/fragment.h"

#include <algorithm>

#include "verify/sim/machine/findings.h"
#include "verify/sim/translate/translator.h"

namespace warpsmith::sim {

void read_fragment(const Warp& warp, const Fragment& fragment, std::span<const Reg> registers, float* values,
                   uint32_t row_stride, uint32_t column_stride) {
  fragment.for_each([&](uint32_t holder, int shift, int lane, Fragment::Position at) {
    values[at.row * row_stride + at.column * column_stride] =
        operand_value(warp.rows[registers[holder]][lane] >> shift, fragment.type);
  });
}

void multiply_matrices(const float* a, const float* b, float* product, uint32_t m, uint32_t n, uint32_t k) {
  // Two rows by eight columns fit the host's registers, and give its adders independent work.
  for (uint32_t row = 0; row < m; row += 2) {
    for (uint32_t column = 0; column < n; column += 8) {
      std::array<float, 8> upper = {};
      std::array<float, 8> lower = {};
      for (uint32_t i = 0; i < k; ++i) {
        const float* b_row = b + i * n + column;
#pragma GCC unroll 8
        for (int j = 0; j < 8; ++j) {
          upper[j] += a[row * k + i] * b_row[j];
          lower[j] += a[(row + 1) * k + i] * b_row[j];
        }
      }
      std::copy(upper.begin(), upper.end(), product + row * n + column);
      std::copy(lower.begin(), lower.end(), product + (row + 1) * n + column);
    }
  }
}

void accumulate(Warp& warp, const Fragment& result, std::span<const Reg> to, Type from_type, std::span<const Reg> from,
                const float* product, bool saturates) {
  std::array<Row, 128> sums;
  const Row& zeros = warp.rows[kZero];
  if (result.type == Type::F32 && from_type == Type::F32) {
    result.for_each([&](uint32_t holder, int, int lane, Fragment::Position at) {
      const Row& old = from.empty() ? zeros : warp.rows[from[holder]];
      sums[holder][lane] = canonical_bits(lane_value<float>(&old, lane) + product[at.row * result.columns + at.column]);
    });
  } else {
    result.for_each([&](uint32_t holder, int shift, int lane, Fragment::Position at) {
      uint32_t bit = (holder * result.per_register() + (shift != 0 ? 1 : 0)) * bits_of(from_type);
      uint32_t old = from.empty() ? 0 : warp.rows[from[bit / 32]][lane] >> (bit % 32);
      float term = product[at.row * result.columns + at.column];
      uint32_t& sum = sums[holder][lane];
      if (result.type == Type::S32) {
        int64_t exact = extend(old, Type::S32) + static_cast<int64_t>(term);
        sum = static_cast<uint32_t>(saturates ? std::clamp<int64_t>(exact, INT32_MIN, INT32_MAX) : exact);
      } else {
        sum = (shift != 0 ? sum : 0) |
              static_cast<uint32_t>(float_bits(float_value(old, from_type) + term, result.type)) << shift;
      }
    });
  }
  for (size_t i = 0; i < result.registers(); ++i) warp.rows[to[i]] = sums[i];
}

void take_warp_wide(Translator& t) {
  t.require({"sync"});
  t.take("aligned");
  t.op.flow = Flow::Aligned;
}

void require_whole_warp(Warp& warp, const Op& op, Mask lanes) {
  if (lanes == kAllLanes) return;
  fault(warp, op, first_lane(lanes), Finding::Kind::BarrierMisuse,
        "an instruction for a whole warp runs with fewer than 32 lanes");
}

}  // namespace warpsmith::sim
