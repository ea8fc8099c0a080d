#include "frontend/surrogates.h"

#include "ir/rewrite.h"

namespace warpsmith::aten {
namespace {

bool applies(const Node& node, Op op) { return node.primitive == Primitive::Elementwise && node.op == op; }

/// What `id` is the result of `without_derivative` for, or -1.
NodeId behind_bits(const Graph& graph, NodeId id) {
  if (!applies(graph[id], Op::Bitcast)) return -1;
  const Node& bits = graph[graph[id].operands[0]];
  return applies(bits, Op::Bitcast) && graph[bits.operands[0]].dtype == graph[id].dtype ? bits.operands[0] : -1;
}

}  // namespace

Tensor without_derivative(const Tensor& x) {
  return x.convert(Op::Bitcast, x.dtype() == DType::F64 ? DType::I64 : DType::I32).convert(Op::Bitcast, x.dtype());
}

Tensor with_derivative_of(const Tensor& value, const Tensor& surrogate) {
  return without_derivative(value) + (surrogate - without_derivative(surrogate));
}

Graph without_surrogates(const Graph& graph) {
  return rewrite(graph, [&](Graph& copy, const Node& node, NodeId id, const std::vector<NodeId>& copies) {
    if (const NodeId same = behind_bits(graph, id); same >= 0) return copies[same];
    if (!applies(node, Op::Add)) return copy.add(node);
    const Node& zero = graph[graph[id].operands[1]];
    const bool adds_nothing = applies(zero, Op::Sub) && behind_bits(graph, zero.operands[1]) == zero.operands[0];
    return adds_nothing ? node.operands[0] : copy.add(node);
  });
}

}  // namespace warpsmith::aten
