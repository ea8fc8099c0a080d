// A float's ordinal is its sign and magnitude as a signed integer, with one value for both zeros and one for every NaN.
// The sign is kept below the place, so that a zero gets it back. Floats whose places nobody wants need no wider key:
// what the NaNs leave free is room for the places and signs of the zeros alone.
#include "compiler/fuse/sort_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace warpsmith {
namespace {

int bits_for(uint64_t largest) { return std::max(1, static_cast<int>(std::bit_width(largest))); }

DType integer_like(DType type) {
  return size_of(type) == 8 ? DType::I64 : size_of(type) == 4 ? DType::I32 : DType::I16;
}

int64_t infinity_bits(DType type) {
  int64_t bits = 0;
  write_real(type, &bits, 0, INFINITY);
  return bits;
}

}  // namespace

SortKeys::SortKeys(DType type, Range values, int64_t places, bool descending, bool wants_places)
    : type_(type),
      float_type_(is_fp8(type) ? DType::F16 : type),
      values_(values),
      descending_(descending),
      value_bits_(is_float(type) ? 8 * size_of(float_type_) : bits_for(uint64_t(values.high) - uint64_t(values.low))),
      place_bits_(bits_for(places - 1)),
      has_places_(wants_places) {
  if (!is_float(type)) return;
  const int64_t free = highest_integer(integer_like(float_type_)) - infinity_bits(float_type_) - 1;
  has_places_ = wants_places || is_narrow_float(type) || (free >> place_bits_) == 0;
}

int64_t SortKeys::middle() const {
  return static_cast<int64_t>(uint64_t(values_.low) + (uint64_t{1} << (value_bits_ - 1)));
}

Word SortKeys::bits_of(Word elements) const {
  Graph& graph = *elements.graph;
  const NodeId rounded = is_fp8(type_) ? graph.convert(Op::RoundTo, elements.id, type_) : elements.id;
  const NodeId bits =
      graph.convert(Op::Bitcast, graph.convert(Op::Cast, rounded, float_type_), integer_like(float_type_));
  return Word{&graph, bits}.to(value_bits_ > 32 ? DType::I64 : DType::I32);
}

Word SortKeys::ordinals(Word elements) const {
  if (!is_float(type_)) {
    const Word centred = elements.to(key_type())(Op::Sub, middle());
    return descending_ ? centred(Op::Not) : centred;
  }
  const Word bits = bits_of(elements);
  const Word nan = bits.number(infinity_bits(float_type_) + 1);
  const Word magnitude = bits(Op::And, highest_integer(integer_like(float_type_)));
  const Word ordinal = magnitude(Op::Less, nan).choose(bits(Op::Less, 0).choose(magnitude(Op::Neg), magnitude), nan);
  return descending_ ? ordinal(Op::Neg) : ordinal;
}

Word SortKeys::encode(Word elements, Word places) const {
  const Word ordinal = ordinals(elements).to(key_type());
  const Word high = ordered_bits() == 0 ? ordinal : ordinal(Op::ShiftLeft, ordered_bits());
  if (!is_float(type_)) return has_places_ ? high(Op::Or, places.to(key_type())) : high;
  const DType low_type = low_bits() < 32 ? DType::I32 : key_type();
  const Word low = places.to(low_type)(Op::Mul, 2)(Op::Or, bits_of(elements)(Op::Less, 0).to(low_type)).to(key_type());
  if (has_places_) return high(Op::Or, low);
  const int64_t room = int64_t{1} << place_bits_;
  const Word moved = ordinal(Op::Add, ordinal(Op::Less, 0).choose(ordinal.number(-room), ordinal.number(room)));
  return ordinal(Op::Equal, 0).choose(low(Op::Sub, room), moved);
}

Word SortKeys::elements(Word keys) const {
  const Word ordinal = ordered_bits() == 0 ? keys : keys(Op::ShiftRight, ordered_bits());
  if (!is_float(type_)) {
    const Word centred = descending_ ? ordinal(Op::Not) : ordinal;
    // In 32 bits the middle has wrapped, so the sum is taken in the elements' own width.
    const Word wide = centred.to(type_ == DType::I64 ? DType::I64 : DType::I32);
    return wide(Op::Add, middle()).to(type_);
  }
  const DType type = value_bits_ > 32 ? DType::I64 : DType::I32;
  Word magnitude = ordinal.to(type)(Op::Abs);
  Word sign = keys.to(type)(Op::ShiftLeft, value_bits_ - 1);
  if (!has_places_) {
    magnitude = magnitude(Op::Sub, int64_t{1} << place_bits_)(Op::Maximum, 0);
    const Word own_sign = (descending_ ? keys(Op::Not) : keys)(Op::And, lowest_integer(type));
    sign = magnitude(Op::Equal, 0).choose(sign, own_sign);
  }
  const Word bits = magnitude(Op::Or, sign).to(integer_like(float_type_));
  return Word{keys.graph, keys.graph->convert(Op::Bitcast, bits.id, float_type_)}.to(type_);
}

Word SortKeys::places(Word keys) const {
  const Word low = low_bits() < 32 ? keys.to(DType::I32) : keys;
  return (is_float(type_) ? low(Op::ShiftRight, 1) : low)(Op::And, (int64_t{1} << place_bits_) - 1);
}

}  // namespace warpsmith
