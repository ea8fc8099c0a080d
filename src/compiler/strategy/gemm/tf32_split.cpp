#include "compiler/strategy/gemm/tf32_split.h"

#include <cmath>

namespace warpsmith::strategy {

std::array<schedule::Matrix, 2> split_in_registers(const Fragments& fragments, const SharedTile& tile,
                                                   const Index& slot, const Index& first_row, const Axis& eights) {
  using namespace schedule;
  Builder& b = fragments.builder;
  const auto packed = [&](const std::string& value) {
    return Matrix{{b.define("part", Pack{{}, value, fragments.pair.name})}, true};
  };
  const Index depth = position_in({eights, fragments.pair, fragments.quad});
  const std::string whole = b.define("factor", Load{{}, tile.element(slot, first_row + fragments.row(0), depth)});
  // As in a packed factor, an infinity goes in the low part, beside a high part of 1 with its sign.
  const std::string finite = b.apply(Op::Less, {b.apply(Op::Abs, {whole}), b.number(INFINITY)});
  const std::string high =
      b.apply(Op::Where, {finite, b.on_bits(Op::And, whole, -0x2000), b.apply(Op::CopySign, {b.number(1), whole})});
  const std::string rest = b.apply(Op::Mul, {b.apply(Op::Sub, {whole, high}), b.number(kCutLowPartScale)});
  return {packed(high), packed(b.apply(Op::Where, {finite, b.on_bits(Op::Add, rest, 0x1000), rest}))};
}

}  // namespace warpsmith::strategy
