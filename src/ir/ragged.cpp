// The two primitives over rows of different lengths.
#include "ir/ragged.h"

#include <algorithm>

#include "ir/index_text.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

/// The number of rows that `offsets` describes.
Index rows_of(const Node& offsets, const Index& entries) {
  if (!is_integer(offsets.dtype) || offsets.shape.size() != 1 || offsets.shape[0].is(0)) {
    fail("the offsets of ragged rows are {}[{}]; they must be integers, one for each row and one more",
         name_of(offsets.dtype), text_of(offsets.shape));
  }
  if (offsets.shape[0].is(1) && entries.range().low > 0) fail("{} entries can't lie in no rows", entries.text());
  if (entries.range().low > highest_integer(offsets.dtype)) {
    fail("offsets of {} can't count {} entries", name_of(offsets.dtype), entries.text());
  }
  return offsets.shape[0] - 1;
}

}  // namespace

NodeId Graph::ragged(Reducer reducer, NodeId entries, NodeId offsets, int field, bool tf32) {
  if (finds_index(reducer) || reducer >= Reducer::Moments) {
    fail("ragged rows reduce by sum, prod, max, min or softmax, not by {}", info(reducer).name);
  }
  const Node& source = (*this)[entries];
  if (source.shape.empty()) fail("the entries of ragged rows need a dimension to lie along");
  Node node{Primitive::Ragged, field_type(reducer, field, source.dtype), source.shape, {entries, offsets}};
  node.shape[0] = rows_of((*this)[offsets], source.shape[0]);
  node.bounds = {source.shape[0] + 1};
  node.reducer = reducer;
  node.field = field;
  node.tf32 = tf32 && reducer == Reducer::Sum && node.dtype == DType::F32;
  return intern(std::move(node));
}

NodeId Graph::repeat(NodeId rows, NodeId offsets, const Index& entries) {
  const Node& source = (*this)[rows];
  if (entries.range().high < 0) fail("ragged rows can't have {} entries", entries.text());
  if (source.shape.empty() || source.shape[0] != rows_of((*this)[offsets], entries)) {
    fail("{} offsets do not suit the rows of the shape [{}]", (*this)[offsets].shape[0].text(), text_of(source.shape));
  }
  Node node{Primitive::Repeat, source.dtype, source.shape, {rows, offsets}};
  node.shape[0] = entries;
  node.bounds = {entries + 1};
  return intern(std::move(node));
}

bool sums_outer_products(const Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Ragged || node.reducer != Reducer::Sum) return false;
  const Node& product = graph[node.operands[0]];
  const auto repeats_channels = [&](NodeId operand) {
    const Node& view = graph[operand];
    const auto is_used = [&](const Index& axis) {
      return std::ranges::any_of(view.index,
                                 [&](const Index& at) { return axis.is(0) || at.uses(axis.as_atom()->name); });
    };
    return view.primitive == Primitive::View && !std::ranges::all_of(coordinates(view.shape), is_used);
  };
  return product.primitive == Primitive::Elementwise && product.op == Op::Mul &&
         std::ranges::all_of(product.operands, repeats_channels);
}

}  // namespace warpsmith
