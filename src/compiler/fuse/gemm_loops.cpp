// Loops of GEMMs that the user wrote, such as the chunks of a linear recurrence.
#include <algorithm>

#include "compiler/fuse/loops.h"
#include "compiler/fuse/tile_loops.h"
#include "frontend/chunking.h"
#include "ir/loop_parts.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

constexpr int kFewestGemmSteps = 8;

std::shared_ptr<const Loop> as_finite(Loop loop, bool tf32) {
  loop.finite = true;
  return with_body(loop, rewrite(loop.body, [&](Graph& copy, Node node) {
                     node.tf32 = node.tf32 || (tf32 && node.primitive == Primitive::Reduce);
                     return copy.add(node);
                   }));
}

std::optional<Graph> with_loops_finite(const Graph& graph, const Target& target) {
  if (!has_loops(graph)) return {};
  const std::vector<bool> rounded = aten::rounded_soon(graph);
  bool has_any = false;
  Graph made = with_loops_replaced(graph, [&](Graph& copy, const LoopCall& call, const std::vector<NodeId>& used) {
    std::optional<std::vector<NodeId>> results;
    const Graph& body = call.loop->body;
    for (NodeId id = 0; id < body.node_count(); ++id) {
      if (call.loop->finite || !aten::is_linear_work(body[id])) return results;
    }
    const auto fast = as_finite(*call.loop, std::ranges::all_of(used, [&](NodeId id) { return rounded[id]; }));
    const std::optional<TileShape> shape = tile_shape(*fast, target);
    if (!shape || !shape->fits_wgmma || std::ranges::count(shape->by_rows, false) > 0) return results;
    has_any = true;
    results = add_loop(copy, fast, call.operands);
    const std::vector<int> places = places_of_used(graph, used);
    const std::vector<NodeId> checked = transformed(places, [&](int place) { return (*results)[place]; });
    std::map<int, DType> types;
    for (const int place : places) types[place] = copy[(*results)[place]].dtype;
    return std::optional(aten::redone_if_special(copy, checked, call, types, *results));
  });
  return has_any ? std::optional(std::move(made)) : std::nullopt;
}

}  // namespace

std::optional<Graph> with_gemm_loops_finite(const Graph& graph, const Target& target) {
  const std::optional<Graph> rolled = with_repeats_rolled(graph, kFewestGemmSteps);
  std::optional<Graph> finite = rolled ? with_loops_finite(*rolled, target) : std::nullopt;
  return finite ? finite : with_loops_finite(graph, target);
}

}  // namespace warpsmith
