#include "compiler/fuse/tile_loops.h"

#include <algorithm>
#include <numeric>

#include "frontend/tensor.h"
#include "ir/loop_parts.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

/// A loop cut in two. The head carries the state, and the tail makes the other results from what the head stacks.
class Fission {
 public:
  /// The head makes the results that are `kept`.
  Fission(const LoopCall& call, std::vector<bool> kept)
      : call_(call), loop_(*call.loop), body_(loop_.body), kept_(std::move(kept)) {
    std::vector<bool> in_head(body_.node_count());
    std::vector<bool> in_tail(body_.node_count());
    for (int n = 0; n < loop_.results(); ++n) (kept_[n] ? in_head : in_tail)[body_.outputs()[n].node] = true;
    std::vector<int> from_state(body_.node_count());  // its operands that need the state
    for (NodeId id = 0; id < body_.node_count(); ++id) {
      from_state[id] = body_[id].input >= 0 && body_[id].input < loop_.carried ? 1 : 0;
      for (const NodeId operand : body_[id].operands) from_state[id] += from_state[operand] > 0 ? 1 : 0;
    }
    for (NodeId id = body_.node_count(); id-- > 0;) {
      const bool is_passed = in_tail[id] && in_head[id] && from_state[id] > 0 && !is_remade(body_[id], from_state[id]);
      if (is_passed) passed_.push_back(id);
      for (const NodeId operand : body_[id].operands) {
        in_head[operand] = in_head[operand] || in_head[id];
        in_tail[operand] = in_tail[operand] || (in_tail[id] && !is_passed);
      }
    }
  }

  LoopCall head() const {
    std::vector<int> carried(loop_.carried);
    std::iota(carried.begin(), carried.end(), 0);
    std::vector<NodeId> stacked = stacks(true);
    stacked.insert(stacked.end(), passed_.begin(), passed_.end());
    return LoopParts(call_, body_).making(carried, stacked);
  }

  /// The whole loop's results, from the head's.
  std::vector<NodeId> add_tail(Graph& graph, const std::vector<NodeId>& of_head) const {
    Graph step = body_;
    const std::vector<NodeId> inputs = transformed(passed_, [&](NodeId id) {
      return step.input(fmt::format("<passed {}>", id), body_[id].dtype, body_[id].shape);
    });
    LoopParts tail(call_, step);
    for (size_t n = 0; n < inputs.size(); ++n) {
      tail.slice(inputs[n], of_head[of_head.size() - inputs.size() + n]);
      tail.replace(passed_[n], inputs[n]);
    }
    const std::vector<NodeId> rest = stacks(false);
    const std::vector<NodeId> of_tail = rest.empty() ? rest : add_at_once_or_loop(graph, tail.making({}, rest));
    auto next_kept = of_head.begin();
    auto next_other = of_tail.begin();
    return transformed(kept_, [&](bool is_kept) { return is_kept ? *next_kept++ : *next_other++; });
  }

 private:
  /// A view or a multiple of one value costs the tail less than a stack of its own would.
  static bool is_remade(const Node& node, int from_state) {
    const bool scales = node.primitive == Primitive::Elementwise && node.op != Op::Add && node.op != Op::Sub;
    return node.primitive == Primitive::View || (scales && from_state == 1);
  }

  std::vector<NodeId> stacks(bool kept) const {
    std::vector<NodeId> nodes;
    for (int n = loop_.carried; n < loop_.results(); ++n) {
      if (kept_[n] == kept) nodes.push_back(body_.outputs()[n].node);
    }
    return nodes;
  }

  const LoopCall& call_;
  const Loop& loop_;
  const Graph& body_;
  std::vector<bool> kept_;
  std::vector<NodeId> passed_;
};

/// What an f32 operand is the sum of. Two pieces of bf16 have more bits than TF32, and wgmma can transpose them.
std::vector<NodeId> pieces_of(Graph& graph, NodeId id, bool is_right) {
  if (graph[id].dtype != DType::F32) return {id};
  if (const std::optional<NodeId> exact = in_narrower_type(graph, id, DType::BF16)) return {*exact};
  if (!is_right) return {in_narrower_type(graph, id, DType::F16).value_or(id)};
  const aten::Tensor whole(graph, id);
  const aten::Tensor high = whole.convert(Op::RoundTo, DType::BF16);
  return {high.id(), (whole - high.wide()).to(DType::BF16).id()};
}

LoopCall in_pieces(Graph& graph, const LoopCall& call, const std::set<int>& rights) {
  const Loop& whole = *call.loop;
  Loop loop{{}, whole.carried, 0, whole.count, whole.kind, false, whole.finite};
  std::vector<NodeId> operands;
  std::vector<NodeId> arguments;
  for (int n = 0; n < std::ssize(call.operands); ++n) {
    const Node& input = whole.body[whole.body.inputs()[n].node];
    std::optional<aten::Tensor> sum;
    const NodeId operand = call.operands[n];
    for (const NodeId piece :
         n < whole.carried ? std::vector{operand} : pieces_of(graph, operand, rights.contains(n))) {
      const NodeId slice = loop.body.input(fmt::format("in{}", operands.size()), graph[piece].dtype, input.shape);
      const aten::Tensor wide = aten::Tensor(loop.body, slice).to(input.dtype);
      sum = sum ? *sum + wide : wide;
      operands.push_back(piece);
    }
    arguments.push_back(sum.value().id());
  }
  loop.sliced = static_cast<int>(operands.size()) - loop.carried;
  add_outputs(loop.body, inlined(loop.body, whole.body, arguments));
  return {checked_loop(std::move(loop)), operands};
}

std::vector<NodeId> add_finite_loop(Graph& graph, const LoopCall& call, const Target& target) {
  if (const std::optional<TileShape> shape = tile_shape(*call.loop, target)) {
    const Fission fission(call, shape->by_rows);
    const LoopCall head = fission.head();
    const LoopCall tiled = in_pieces(graph, head, tile_shape(*head.loop, target).value_or(TileShape()).rights);
    if (is_tile_loop(*tiled.loop, &target)) return fission.add_tail(graph, add_loop(graph, tiled.loop, tiled.operands));
  }
  std::vector<bool> kept(call.loop->results());
  std::fill_n(kept.begin(), call.loop->carried, true);
  const Fission fission(call, kept);
  const LoopCall head = fission.head();
  return fission.add_tail(graph, add_loop(graph, head.loop, head.operands));
}

}  // namespace

Graph with_tile_loops(const Graph& graph, const Target& target) {
  return with_loops_replaced(graph, [&](Graph& copy, const LoopCall& call, const std::vector<NodeId>&) {
    const Loop& loop = *call.loop;
    if (loop.finite && loop.carried > 0) return std::optional(add_finite_loop(copy, call, target));
    if (!has_loops(loop.body)) return std::optional<std::vector<NodeId>>();
    return std::optional(add_loop(copy, with_body(loop, with_tile_loops(loop.body, target)), call.operands));
  });
}

}  // namespace warpsmith
