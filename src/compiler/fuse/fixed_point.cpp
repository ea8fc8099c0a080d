#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "compiler/fuse/graph_passes.h"
#include "ir/preimage.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

/// Each element of the result counts in a unit of its own: the power of two just under its largest update.
class FixedPointScatter {
 public:
  FixedPointScatter(Graph& graph, Node scatter)
      : graph_(graph), scatter_(std::move(scatter)), domain_(graph[scatter_.operands[1]].shape) {}

  NodeId sum() {
    const NodeId base = scatter_.operands[0];
    const NodeId updates = cast(scatter_.operands[1], compute_type(scatter_.dtype));
    const NodeId largest = cast(scattered(Reducer::Max, apply(Op::Abs, {updates})), DType::F64);
    const NodeId terms = cast(updates, DType::F64);
    const NodeId scale = real(std::ldexp(1, fraction_bits()));
    const NodeId own_unit = unit_of(at_destinations(graph_, scatter_, largest));
    const NodeId exact = apply(Op::Mul, {apply(Op::Div, {terms, own_unit}), scale});
    const NodeId whole = apply(Op::Round, {exact});
    const NodeId high =
        scattered(Reducer::Sum, apply(Op::Where, {is_finite(own_unit), cast(whole, DType::I64), infinities_in(terms)}));

    NodeId total = cast(high, DType::F64);
    if (scatter_.dtype == DType::F64) {
      const NodeId rest = apply(Op::Round, {apply(Op::Mul, {apply(Op::Sub, {exact, whole}), scale})});
      const NodeId low = scattered(Reducer::Sum, cast(rest, DType::I64));
      total = apply(Op::Add, {total, apply(Op::Div, {cast(low, DType::F64), scale})});
    }
    total = apply(Op::Mul, {apply(Op::Div, {total, scale}), unit_of(largest)});
    total = apply(Op::Where, {is_finite(largest), total, sum_of_infinities(high)});
    const NodeId result = cast(apply(Op::Add, {cast(base, DType::F64), total}), scatter_.dtype);
    return apply(Op::Where, {apply(Op::Equal, {largest, real(0)}), base, result});
  }

 private:
  static constexpr int64_t kExponentBits = 0x7ff0'0000'0000'0000;
  static constexpr int64_t kOneNegative = int64_t{1} << 32;

  NodeId apply(Op op, std::vector<NodeId> operands) { return graph_.elementwise(op, std::move(operands)); }
  NodeId real(double value) { return graph_.constant(DType::F64, value); }
  NodeId integer(int64_t value) { return graph_.integer_constant(DType::I64, value); }
  NodeId is_finite(NodeId size) { return apply(Op::Less, {size, real(INFINITY)}); }

  NodeId cast(NodeId value, DType dtype) {
    return graph_[value].dtype == dtype ? value : graph_.convert(Op::Cast, value, dtype);
  }

  /// An update is under two units, and all of them may meet in one element.
  int fraction_bits() const {
    uint64_t count = 1;
    for (const Index& size : domain_) count *= size.range().high;
    return 61 - static_cast<int>(std::bit_width(count));
  }

  /// Infinite if `size` is not finite.
  NodeId unit_of(NodeId size) {
    const NodeId exponent = apply(Op::And, {graph_.convert(Op::Bitcast, size, DType::I64), integer(kExponentBits)});
    return apply(Op::Maximum, {graph_.convert(Op::Bitcast, exponent, DType::F64), real(DBL_MIN)});
  }

  /// Where an update is not finite, the integers count the infinities of each sign instead. NaN counts as both.
  NodeId infinities_in(NodeId terms) {
    const NodeId positive = apply(Op::Where, {is_finite(terms), integer(0), integer(1)});
    const NodeId negative = apply(Op::Where, {is_finite(apply(Op::Neg, {terms})), integer(0), integer(kOneNegative)});
    return apply(Op::Add, {positive, negative});
  }

  NodeId sum_of_infinities(NodeId counts) {
    const auto part = [&](int64_t mask, double infinity) {
      const NodeId none = apply(Op::Equal, {apply(Op::And, {counts, integer(mask)}), integer(0)});
      return apply(Op::Where, {none, real(0), real(infinity)});
    };
    return apply(Op::Add, {part(kOneNegative - 1, INFINITY), part(-kOneNegative, -INFINITY)});
  }

  NodeId scattered(Reducer reducer, NodeId updates) {
    Node node = scatter_;
    node.reducer = reducer;
    const NodeId zero = graph_.add({.primitive = Primitive::Constant, .dtype = graph_[updates].dtype});
    node.operands[0] = graph_.view(zero, node.shape, {});
    node.operands[1] = updates;
    return graph_.add(node);
  }

  Graph& graph_;
  const Node scatter_;
  const Shape domain_;
};

NodeId in_fixed_point(Graph& graph, const Node& node) {
  if (node.primitive != Primitive::Scatter || !is_float(node.dtype)) return graph.add(node);
  if (node.reducer == Reducer::Prod) fail("a scatter that multiplies floats has no deterministic form");
  const auto has_elements = [&](int operand) {
    return std::ranges::none_of(graph[node.operands[operand]].shape, [](const Index& size) { return size.is(0); });
  };
  const bool adds = node.reducer == Reducer::Sum && has_elements(0) && has_elements(1);
  return adds ? FixedPointScatter(graph, node).sum() : graph.add(node);
}

}  // namespace

Graph with_fixed_point_scatters(const Graph& graph) { return rewrite_with_bodies(graph, in_fixed_point); }

}  // namespace warpsmith
