#pragma once

#include <span>

#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/lanewise.h"

namespace warpsmith::sim {

class Translator;

/// How a warp's registers hold a matrix. It is made of tiles of 8 rows, in which lane l has a run of elements in row
/// l / 4. B is described as its transpose, so that K always runs along a row.
struct Fragment {
  enum class Matrix : uint8_t { A, B, Accumulator };
  struct Position {
    uint32_t row, column;
  };

  Matrix matrix;
  Type type;
  uint32_t rows, columns;

  uint32_t per_register() const { return std::max(1, 32 / bits_of(type)); }
  uint32_t run() const { return matrix == Matrix::Accumulator ? 2 : per_register(); }
  uint32_t runs() const { return rows * columns / kLanes / run(); }
  uint32_t registers() const { return rows * columns / kLanes / per_register(); }
  /// wmma holds copies of a half-precision operand in 8 registers.
  uint32_t wmma_registers() const { return type == Type::F16 && matrix != Matrix::Accumulator ? 8 : registers(); }
  bool is_whole() const { return rows % 8 == 0 && columns % (4 * run()) == 0; }
  Type register_type() const { return type == Type::F64 ? Type::F64 : Type::B32; }

  /// Where run `index` of lane 0 starts.
  Position tile(uint32_t index) const {
    uint32_t across = columns / (4 * run());
    if (matrix == Matrix::B) return {index / across * 8, index % across * 4 * run()};
    return {index % (rows / 8) * 8, index / (rows / 8) * 4 * run()};
  }

  /// Calls `visit(register index, shift, lane, position)` for every element.
  template <class Visit>
  void for_each(Visit visit) const {
    const uint32_t length = run();
    const uint32_t packed = per_register();
    for (uint32_t index = 0, count = runs(); index < count; ++index) {
      Position corner = tile(index);
      for (uint32_t step = 0; step < length; ++step) {
        uint32_t element = index * length + step;
        uint32_t holder = element / packed;
        int shift = static_cast<int>(element % packed) * bits_of(type);
        for (int lane = 0; lane < kLanes; ++lane) {
          visit(holder, shift, lane, Position{corner.row + lane / 4, corner.column + lane % 4 * length + step});
        }
      }
    }
  }
};

/// The value of the low bits of `bits`, for any type of an MMA's operand but F64.
inline float operand_value(uint32_t bits, Type type) {
  if (type == Type::BF16) return std::bit_cast<float>(bits << 16);
  if (type == Type::TF32) return std::bit_cast<float>(bits >> 13 << 13);
  return is_float(type) ? static_cast<float>(float_value(bits, type)) : static_cast<float>(extend(bits, type));
}

/// Reads a fragment into `values`, an element at row * row_stride + column * column_stride.
void read_fragment(const Warp& warp, const Fragment& fragment, std::span<const Reg> registers, float* values,
                   uint32_t row_stride, uint32_t column_stride);

/// product[m][n] = a[m][k] times b[k][n]; n is a multiple of 8. Products of these types are exact in a float.
void multiply_matrices(const float* a, const float* b, float* product, uint32_t m, uint32_t n, uint32_t k);

/// The accumulator `to` becomes `from`, which may be empty for zeros, plus `product`.
void accumulate(Warp& warp, const Fragment& result, std::span<const Reg> to, Type from_type, std::span<const Reg> from,
                const float* product, bool saturates);

/// Takes .sync.aligned, and makes the warp meet at the instruction.
void take_warp_wide(Translator& translator);
/// Stops the launch if a lane of a warp-wide instruction has exited.
void require_whole_warp(Warp& warp, const Op& op, Mask lanes);

}  // namespace warpsmith::sim
