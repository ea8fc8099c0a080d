#include "compiler/strategy/gemm/tf32_split.h"

#include <cmath>

namespace warpsmith::strategy {

std::array<schedule::Matrix, 2> split_in_registers(const Fragments& fragments, const TmaTile& tile, const Index& slot,
                                                   const Index& first_row, const Axis& eights) {
  using namespace schedule;
  Builder& b = fragments.builder;
  const Index depth = position_in({eights, fragments.pair, fragments.quad});
  const std::string whole = b.define("operand", Load{{}, tile.element(slot, first_row + fragments.row(0), depth)});
  // As in a packed operand, an infinity goes in the low part, beside a high part of 1 with its sign.
  const std::string finite = b.apply(Op::Less, {b.apply(Op::Abs, {whole}), b.number(INFINITY)});
  const std::string high =
      b.apply(Op::Where, {finite, b.on_bits(Op::And, whole, kTf32Bits), b.apply(Op::CopySign, {b.number(1), whole})});
  const std::string rest = b.apply(Op::Mul, {b.apply(Op::Sub, {whole, high}), b.number(kCutLowPartScale)});
  return {fragments.packed(high),
          fragments.packed(b.apply(Op::Where, {finite, b.on_bits(Op::Add, rest, kTf32Half), rest}))};
}

}  // namespace warpsmith::strategy
