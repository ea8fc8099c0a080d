#pragma once

#include "ir/graph.h"

namespace warpsmith {

/// An integer node, for writing work on bits.
struct Word {
  Graph* graph;
  NodeId id;

  Word number(int64_t value) const { return {graph, graph->integer_constant((*graph)[id].dtype, value)}; }
  Word operator()(Op op) const { return {graph, graph->elementwise(op, {id})}; }
  Word operator()(Op op, Word other) const { return {graph, graph->elementwise(op, {id, other.id})}; }
  Word operator()(Op op, int64_t value) const { return (*this)(op, number(value)); }
  Word to(DType type) const { return {graph, graph->convert(Op::Cast, id, type)}; }
  Word choose(Word a, Word b) const { return {graph, graph->elementwise(Op::Where, {id, a.id, b.id})}; }
};

/// How elements become i32 or i64 keys whose ascending order is that of a stable sort. The element fills a key's high
/// bits, and its place the low ones, so kernels only compare integers.
class SortKeys {
 public:
  /// `values` bounds integer elements, and `places` counts the places.
  SortKeys(DType type, Range values, int64_t places, bool descending, bool wants_places);

  /// False if an element and its place need more than 64 bits. Only `ordinals` may then be used.
  bool fit() const { return value_bits_ + low_bits() <= 64; }
  /// The low bits that need no sorting if the places rise.
  int ordered_bits() const { return key_bits() - value_bits_; }

  /// Signed integers that are ordered, and equal, as the elements are.
  Word ordinals(Word elements) const;
  Word encode(Word elements, Word places) const;
  Word elements(Word keys) const;
  Word places(Word keys) const;

 private:
  int low_bits() const { return has_places_ ? place_bits_ + (is_float(type_) ? 1 : 0) : 0; }
  int key_bits() const { return value_bits_ + low_bits() <= 32 ? 32 : 64; }
  DType key_type() const { return key_bits() == 32 ? DType::I32 : DType::I64; }
  Word bits_of(Word elements) const;
  /// The integer element whose ordinal is 0.
  int64_t middle() const;

  DType type_;
  DType float_type_;  // whose bits are used
  Range values_;
  bool descending_;
  int value_bits_;
  int place_bits_;
  bool has_places_;
};

}  // namespace warpsmith
