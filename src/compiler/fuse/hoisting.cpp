#include <algorithm>

#include "compiler/fuse/graph_passes.h"
#include "compiler/fuse/loops.h"
#include "compiler/fuse/tile_loops.h"
#include "ir/batching.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

// A loop over chunks is often there to bound memory, so what is stacked must be small, or not far above what is sliced.
constexpr double kFewHoistedBytes = 1 << 26;
constexpr double kMostGrowth = 8;
constexpr double kMostHoistedBytes = 1 << 30;

class WorkHoister {
 public:
  WorkHoister(Graph& graph, const Node& node)
      : graph_(graph),
        loop_(*node.loop),
        body_(loop_.body),
        operands_(node.operands),
        live_(live_nodes(body_)),
        varies_(body_.node_count()),
        has_work_(body_.node_count()),
        outside_(body_.node_count(), -1) {}

  std::vector<NodeId> run() {
    for (NodeId id = 0; id < body_.node_count(); ++id) classify(id);
    const std::vector<NodeId> hoisted = choose();
    Loop loop{{}, loop_.carried, 0, loop_.count, loop_.kind};
    std::vector<NodeId> operands;
    std::vector<NodeId> copies(body_.node_count(), -1);
    const auto take = [&](NodeId id) {
      const Node& node = body_[id];
      copies[id] = loop.body.input(fmt::format("in{}", operands.size()), node.dtype, node.shape);
      operands.push_back(outside(id));
    };
    for (int n = 0; n < loop_.carried; ++n) take(body_.inputs()[n].node);
    for (const Varies kind : {Varies::BySlice, Varies::Never}) {
      for (const NodeId id : hoisted) {
        if (varies_[id] == kind) take(id);
      }
      if (kind == Varies::BySlice) loop.sliced = static_cast<int>(operands.size()) - loop.carried;
    }
    for (NodeId id = 0; id < body_.node_count(); ++id) {
      if (!live_[id] || copies[id] >= 0) continue;
      Node node = body_[id];
      for (NodeId& operand : node.operands) operand = copies[operand];
      copies[id] = loop.body.add(node);
    }
    for (const Port& port : body_.outputs())
      loop.body.output(fmt::format("out{}", loop.body.outputs().size()), copies[port.node]);
    return add_loop(graph_, checked_loop(std::move(loop)), operands);
  }

 private:
  enum class Varies : uint8_t { Never, BySlice, ByState };

  int64_t elements(NodeId id) const { return product(body_.extents(id)); }

  double stacked_bytes(NodeId id) const {
    return static_cast<double>(elements(id)) * static_cast<double>(loop_.count) * size_of(body_[id].dtype);
  }

  double most_stacked_bytes() const {
    const double sliced = sum_over(std::span(body_.inputs()).subspan(loop_.carried, loop_.sliced),
                                   [&](const Port& port) { return stacked_bytes(port.node); });
    return std::clamp(kMostGrowth * sliced, kFewHoistedBytes, kMostHoistedBytes);
  }

  /// Only reductions are worth their memory, with the work that follows them element for element, and such work on
  /// captured tensors. The products under a GEMM's sum are neither.
  void classify(NodeId id) {
    const Node& node = body_[id];
    if (node.primitive == Primitive::Input) {
      varies_[id] = node.input < loop_.carried    ? Varies::ByState
                    : loop_.is_sliced(node.input) ? Varies::BySlice
                                                  : Varies::Never;
      return;
    }
    for (const NodeId operand : node.operands) varies_[id] = std::max(varies_[id], varies_[operand]);
    const bool reduces = node.primitive >= Primitive::Reduce && !is_unrolled(body_, node);
    const bool is_too_large = varies_[id] == Varies::BySlice && stacked_bytes(id) > most_stacked_bytes();
    // What follows a reduction that stays must stay too, or that would be stacked for it.
    if (varies_[id] == Varies::BySlice && (!can_batch(node) || (reduces && is_too_large)))
      varies_[id] = Varies::ByState;
    if (varies_[id] == Varies::ByState || is_too_large) return;
    const auto passes_on = [&](NodeId operand) {
      const NodeId source = behind_rearranging(operand);
      const bool is_captured = body_[source].primitive == Primitive::Input && varies_[id] == Varies::Never;
      return elements(operand) == elements(id) && varies_[operand] == varies_[id] && (has_work_[source] || is_captured);
    };
    has_work_[id] = reduces || (node.primitive == Primitive::Elementwise && !is_widening(body_, node) &&
                                std::ranges::any_of(node.operands, passes_on));
  }

  NodeId behind_rearranging(NodeId id) const {
    while ((is_plain_view(body_[id]) && elements(id) <= elements(body_[id].operands[0])) ||
           is_widening(body_, body_[id]))
      id = body_[id].operands[0];
    return id;
  }

  /// The nodes that become the body's inputs beside its state. What only they need is no longer live.
  std::vector<NodeId> choose() {
    std::vector<NodeId> hoisted;
    live_.assign(body_.node_count(), false);
    for (const Port& port : body_.outputs()) live_[port.node] = true;
    for (NodeId id = body_.node_count(); id-- > 0;) {
      if (!live_[id]) continue;
      if (has_work_[id] || (body_[id].primitive == Primitive::Input && varies_[id] != Varies::ByState)) {
        hoisted.insert(hoisted.begin(), id);
      } else {
        for (const NodeId operand : body_[id].operands) live_[operand] = true;
      }
    }
    return hoisted;
  }

  /// A node's value ahead of the loop, for all steps if it varies by slice.
  NodeId outside(NodeId id) {
    if (outside_[id] >= 0) return outside_[id];
    Node node = body_[id];
    if (node.primitive == Primitive::Input) return operands_[node.input];
    const auto batched =
        transformed(node.operands, [&](NodeId operand) { return varies_[operand] == Varies::BySlice; });
    for (NodeId& operand : node.operands) operand = outside(operand);
    return outside_[id] =
               varies_[id] == Varies::Never ? graph_.add(node) : add_batched(graph_, node, batched, loop_.count);
  }

  Graph& graph_;
  const Loop& loop_;
  const Graph& body_;
  const std::vector<NodeId> operands_;
  std::vector<bool> live_;
  std::vector<Varies> varies_;
  std::vector<bool> has_work_;
  std::vector<NodeId> outside_;
};

}  // namespace

Graph with_work_hoisted(const Graph& graph, const Target* target) {
  // A while loop may take no step, and then none of its work may stop a kernel.
  return rewrite_with_bodies(graph, [&](Graph& copy, const Node& node) {
    const bool hoists = node.loop && node.loop->kind != Loop::Kind::While && !is_tile_loop(*node.loop, target);
    return hoists ? WorkHoister(copy, node).run()[node.field] : copy.add(node);
  });
}

}  // namespace warpsmith
