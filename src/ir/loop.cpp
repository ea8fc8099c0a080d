#include "ir/loop.h"

#include <algorithm>
#include <climits>

#include "ir/index_text.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/text.h"

namespace warpsmith {
namespace {

/// Analyses take a time that is exponential in it.
constexpr int kMostNesting = 6;

std::string type_of(const Node& node) { return fmt::format("{}[{}]", name_of(node.dtype), text_of(node.shape)); }

Shape with_steps(Shape shape, int64_t count) {
  shape.insert(shape.begin(), count);
  return shape;
}

int nesting_of(const Graph& graph) {
  int deepest = 0;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const std::shared_ptr<const Loop>& loop = graph[id].loop;
    if (loop && (id == 0 || graph[id - 1].loop != loop)) deepest = std::max(deepest, 1 + nesting_of(loop->body));
  }
  return deepest;
}

NodeId sampled_result(Graph& graph, const Node& node) {
  const Loop& loop = *node.loop;
  const Graph body = with_loops_sampled(loop.body);
  std::vector<NodeId> arguments = node.operands;
  std::vector<NodeId> results;
  for (int64_t step = 0; step < std::min<int64_t>(loop.count, 2); ++step) {
    for (int n = loop.carried; loop.is_sliced(n); ++n) {
      const Shape& slice = body[body.inputs()[n].node].shape;
      arguments[n] = graph.view(node.operands[n], slice, with_steps(coordinates(slice), step));
    }
    results = inlined(graph, body, arguments);
    for (int n = 0; n < loop.carried; ++n) {
      if (loop.kind == Loop::Kind::While)
        results[n] = graph.elementwise(Op::Where, {arguments[0], results[n], arguments[n]});
    }
    std::copy_n(results.begin(), loop.carried, arguments.begin());
  }
  if (node.field < loop.carried) return results[node.field];
  const std::vector<Index> at = coordinates(node.shape);
  return graph.view(results[node.field], node.shape, {at.begin() + 1, at.end()});
}

}  // namespace

std::shared_ptr<const Loop> checked_loop(Loop loop) {
  const Graph& body = loop.body;
  if (loop.count < 1 || loop.count > INT_MAX) fail("a loop has 1 to {} steps, not {}", INT_MAX, loop.count);
  if (nesting_of(body) >= kMostNesting) fail("loops nest at most {} deep", kMostNesting);
  if (!body.sizes().empty()) fail("the body of a loop has no symbolic sizes");
  if (loop.carried < 0 || loop.sliced < 0 || loop.carried + loop.sliced > std::ssize(body.inputs()) ||
      std::max(loop.carried, 1) > loop.results()) {
    fail("a loop that carries {} values and slices {} has a body of {} inputs and {} outputs", loop.carried,
         loop.sliced, body.inputs().size(), loop.results());
  }
  if (body.outputs().back().updates >= 0) fail("the body of a loop updates nothing; carry the value instead");
  for (int n = 0; n < loop.carried; ++n) {
    const Node& state = body[body.inputs()[n].node];
    const Node& next = body[body.outputs()[n].node];
    if (state.dtype != next.dtype || state.shape != next.shape)
      fail("a loop carries {} as {}, and a step gives {}", body.inputs()[n].name, type_of(state), type_of(next));
  }
  if (loop.kind == Loop::Kind::While) {
    const Node& first = body[body.outputs()[0].node];
    if (loop.sliced > 0 || loop.results() > loop.carried) fail("a while loop slices and stacks nothing");
    if (first.dtype != DType::Bool || !first.shape.empty())
      fail("a while loop carries its condition first, as bool[], and not {}", type_of(first));
  }
  if (loop.rare) {
    const Node& goes_on = body[body.outputs()[0].node];
    if (loop.kind != Loop::Kind::While || loop.count > 1 || goes_on.primitive != Primitive::Constant ||
        goes_on.value.integer != 0)
      fail("a rare loop is a while loop of one step, whose next condition is the constant false");
  }
  loop.identity = fmt::format("{} {} {} {} {} {}\n{}", loop.carried, loop.sliced, loop.count,
                              static_cast<int>(loop.kind), loop.rare, loop.finite, to_text(body));
  return std::make_shared<const Loop>(std::move(loop));
}

std::shared_ptr<const Loop> with_body(const Loop& loop, Graph body) {
  return checked_loop({std::move(body), loop.carried, loop.sliced, loop.count, loop.kind, loop.rare, loop.finite});
}

NodeId Graph::loop(std::shared_ptr<const Loop> loop, std::vector<NodeId> operands, int field) {
  const Graph& body = loop->body;
  if (operands.size() != body.inputs().size())
    fail("a loop has {} operands, and its body {} inputs", operands.size(), body.inputs().size());
  for (int n = 0; n < std::ssize(operands); ++n) {
    Node wanted = body[body.inputs()[n].node];
    if (loop->is_sliced(n)) wanted.shape = with_steps(wanted.shape, loop->count);
    const Node& given = (*this)[operands[n]];
    if (given.dtype != wanted.dtype || given.shape != wanted.shape)
      fail("a loop needs {} for {}, and is given {}", type_of(wanted), body.inputs()[n].name, type_of(given));
  }
  if (field < 0 || field >= loop->results()) fail("a loop of {} results has no result {}", loop->results(), field);
  const Node& made = body[body.outputs()[field].node];
  Node node{Primitive::Loop, made.dtype, field < loop->carried ? made.shape : with_steps(made.shape, loop->count)};
  element_count(node.shape);  // throws if it overflows
  node.operands = std::move(operands);
  node.field = field;
  node.loop = std::move(loop);
  return intern(std::move(node));
}

std::vector<NodeId> add_loop(Graph& graph, const std::shared_ptr<const Loop>& loop,
                             const std::vector<NodeId>& operands) {
  std::vector<NodeId> results;
  for (int field = 0; field < loop->results(); ++field) results.push_back(graph.loop(loop, operands, field));
  return results;
}

std::vector<NodeId> inputs_like(Graph& body, const Graph& graph, const std::vector<NodeId>& nodes) {
  return transformed(nodes, [&](NodeId id) {
    return body.input(fmt::format("in{}", body.inputs().size()), graph[id].dtype, graph[id].shape);
  });
}

void add_outputs(Graph& body, const std::vector<NodeId>& nodes) {
  for (const NodeId id : nodes) body.output(fmt::format("out{}", body.outputs().size()), id);
}

std::vector<NodeId> add_branch(Graph& graph, NodeId taken, const Graph& branch, const std::vector<NodeId>& operands,
                               const std::vector<NodeId>& otherwise, bool rare) {
  std::vector<NodeId> all = otherwise;
  all.insert(all.begin(), taken);
  Loop loop{.carried = static_cast<int>(all.size()), .kind = Loop::Kind::While, .rare = rare};
  inputs_like(loop.body, graph, all);
  const std::vector<NodeId> results = inlined(loop.body, branch, inputs_like(loop.body, graph, operands));
  add_outputs(loop.body, {loop.body.integer_constant(DType::Bool, 0)});
  add_outputs(loop.body, results);
  all.insert(all.end(), operands.begin(), operands.end());
  const std::vector<NodeId> last = add_loop(graph, checked_loop(std::move(loop)), all);
  return {last.begin() + 1, last.end()};
}

bool same_run(const Node& a, const Node& b) {
  return a.loop && b.loop && a.operands == b.operands && (a.loop == b.loop || a.loop->identity == b.loop->identity);
}

bool has_loops(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (live[id] && graph[id].loop) return true;
  }
  return false;
}

std::vector<NodeId> inlined(Graph& graph, const Graph& body, std::span<const NodeId> arguments) {
  ensure(arguments.size() == body.inputs().size(), "a body needs an argument for each input");
  const std::vector<bool> live = live_nodes(body);
  std::vector<NodeId> copies(body.node_count(), -1);
  for (NodeId id = 0; id < body.node_count(); ++id) {
    if (!live[id]) continue;
    Node node = body[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    copies[id] = node.primitive == Primitive::Input ? arguments[node.input] : graph.add(node);
  }
  std::vector<NodeId> outputs;
  for (const Port& port : body.outputs()) outputs.push_back(copies[port.node]);
  return outputs;
}

Graph with_loops_sampled(const Graph& graph) {
  if (!has_loops(graph)) return graph;
  return rewrite(graph,
                 [](Graph& copy, const Node& node) { return node.loop ? sampled_result(copy, node) : copy.add(node); });
}

}  // namespace warpsmith
