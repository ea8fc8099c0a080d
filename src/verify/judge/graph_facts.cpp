#include "verify/judge/graph_facts.h"

#include <algorithm>
#include <set>

#include "ir/loop.h"
#include "ir/ragged.h"
#include "ir/rewrite.h"

namespace warpsmith {
namespace {

int64_t reduced_length(const Graph& graph, const Node& node) {
  if (node.primitive == Primitive::Scatter && node.reducer) {
    return ceil_div(product(graph.extents(node.operands[1])), std::max<int64_t>(product(to_extents(node.shape)), 1));
  }
  if (node.primitive == Primitive::Ragged && node.reducer != Reducer::Max && node.reducer != Reducer::Min) {
    return ceil_div(node.bounds[0].constant(), std::max<int64_t>(node.shape[0].constant(), 1));
  }
  if (node.primitive != Primitive::Reduce && node.primitive != Primitive::Scan) return 0;
  if (node.reducer == Reducer::Max || node.reducer == Reducer::Min || finds_index(*node.reducer)) return 0;
  const Extents extents = graph.extents(node.operands[0]);
  int64_t length = 1;
  for (const int axis : node.axes) length *= extents[axis];
  return length;
}

bool is_widening(const Node& node) { return node.primitive == Primitive::Elementwise && node.op == Op::Cast; }

/// The type in which an operand is stored.
DType stored_type(const Graph& graph, NodeId id) {
  DType narrowest = graph[id].dtype;
  while (graph[id].primitive == Primitive::View || is_widening(graph[id])) {
    id = graph[id].operands[0];
    if (is_float(graph[id].dtype) == is_float(narrowest) && size_of(graph[id].dtype) < size_of(narrowest))
      narrowest = graph[id].dtype;
  }
  return narrowest;
}

/// As `has_exact_jumps` finds in a trace.
bool jumps_exactly(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<bool> exact(graph.node_count(), true);
  bool found = false;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (!live[id]) continue;
    const bool from_exact = std::ranges::all_of(node.operands, [&](NodeId operand) { return exact[operand]; });
    const bool of_floats = !node.operands.empty() && is_float(graph[node.operands.back()].dtype);
    bool keeps = !node.reducer || node.reducer == Reducer::Max || node.reducer == Reducer::Min;
    if (node.primitive == Primitive::Constant) keeps = has_few_bits(node.value.real);
    const bool ranks = node.primitive == Primitive::Sort && node.field == 1;
    if ((ranks || (node.reducer && finds_index(*node.reducer))) && !from_exact) return false;
    if (node.primitive == Primitive::Elementwise) {
      const Op op = node.op;
      const bool jumps = of_floats && (info(op).jumps || (converts(op) && !is_float(node.dtype)));
      if (jumps && (!from_exact || (op >= Op::FloorDiv && op <= Op::Fmod))) return false;
      found = found || jumps;
      keeps = jumps || op <= Op::Mul || op == Op::Maximum || op == Op::Minimum || op == Op::Neg || op == Op::Abs;
    }
    exact[id] = !is_float(node.dtype) || (from_exact && keeps);
  }
  return found;
}

std::vector<double> constants_in(const Graph& graph) {
  std::set<double> constants;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (node.primitive != Primitive::Elementwise) continue;
    const bool threshold = info(node.op).gives_bool || node.op == Op::Maximum || node.op == Op::Minimum;
    for (const NodeId operand : node.operands) {
      const Node& constant = graph[behind_views(graph, operand)];
      const double value = is_float(constant.dtype) ? constant.value.real : static_cast<double>(constant.value.integer);
      if (constant.primitive == Primitive::Constant && is_worth_trying(value, threshold)) constants.insert(value);
    }
  }
  return {constants.begin(), constants.end()};
}

/// Work is a lower bound, so a while loop counts for nothing.
void add_gemms(const Graph& graph, double times, Work& work, double& largest) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<const Node*> loops;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (!live[id]) continue;
    if (node.loop && node.loop->kind != Loop::Kind::While &&
        std::ranges::none_of(loops, [&](const Node* other) { return same_run(*other, node); })) {
      loops.push_back(&node);
      add_gemms(node.loop->body, times * static_cast<double>(node.loop->count), work, largest);
    }
    const bool sums = node.primitive == Primitive::Reduce && node.reducer == Reducer::Sum;
    if (!sums && !sums_outer_products(graph, node)) continue;
    const Node& terms = graph[node.operands[0]];
    if (terms.primitive != Primitive::Elementwise || terms.op != Op::Mul) continue;
    const double flops = 2 * times * static_cast<double>(product(to_extents(terms.shape)));
    work.gemm_flops += flops;
    if (flops > largest) {
      largest = flops;
      work.gemm_type = stored_type(graph, terms.operands[0]);
      work.tf32 = node.tf32;
    }
  }
}

}  // namespace

Precision precision_of(const Graph& graph) {
  if (has_loops(graph)) return precision_of(with_loops_sampled(graph));
  Precision precision{.exact_jumps = jumps_exactly(graph)};
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int64_t> terms(graph.node_count());
  bool halves_in_tf32 = false;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph[id];
    for (const NodeId operand : node.operands) terms[id] = std::max(terms[id], terms[operand]);
    terms[id] += reduced_length(graph, node);
    precision.reduction_length = std::max(precision.reduction_length, terms[id]);
    const bool of_halves = node.tf32 && std::ranges::all_of(graph[node.operands[0]].operands, [&](NodeId operand) {
                             return is_half(stored_type(graph, operand));
                           });
    (of_halves ? halves_in_tf32 : precision.tf32) |= node.tf32;
    const bool computes = node.primitive == Primitive::Elementwise || node.reducer.has_value();
    // Nothing computes in 8 bits, and the reference rounds where a value is cast to them.
    if (computes && is_float(node.dtype) && !is_fp8(node.dtype) &&
        epsilon_of(node.dtype) > epsilon_of(precision.narrowest)) {
      precision.narrowest = node.dtype;
    }
  }
  // TF32 holds 16-bit operands exactly, and such a matmul is as good as one that gives 16 bits.
  precision.tf32 |= halves_in_tf32 && !is_half(precision.narrowest);
  return precision;
}

std::vector<InputRule> rules_of(const Graph& graph) {
  if (has_loops(graph)) return rules_of(with_loops_sampled(graph));
  constexpr int64_t kUnbounded = INT64_MAX;
  std::vector<int64_t> bounds(graph.node_count(), kUnbounded);
  std::vector<bool> divides(graph.node_count());
  std::vector<InputRule> rules(graph.inputs().size(), {.constants = constants_in(graph)});
  const auto input_behind = [&](NodeId id) { return graph[behind_views(graph, id)].input; };
  // The sum that wraps a negative index adds the whole bound, and leaves no room.
  const auto bound_of = [&](const Node& node, size_t k, int64_t bound) {
    if (bound == kUnbounded || node.primitive != Primitive::Elementwise || node.op != Op::Add) return bound;
    const Node& added = graph[behind_views(graph, node.operands[1 - k])];
    const int64_t most = added.primitive == Primitive::Iota ? added.index[0].range().high : added.value.integer;
    return most > 0 && most < bound ? bound - most : bound;
  };
  // An index is often an input that was viewed, cast or guarded by a `where`, so a bound passes to the integers that
  // it is made of.
  for (NodeId id = graph.node_count(); id-- > 0;) {
    const Node& node = graph[id];
    const size_t first_index = node.operands.size() - node.bounds.size();
    if (node.primitive >= Primitive::Ragged && input_behind(node.operands[1]) >= 0) {
      rules[input_behind(node.operands[1])].ascending = true;
    }
    // An index that is the difference of an input's elements is a length, and they are offsets.
    if (node.primitive == Primitive::Elementwise && node.op == Op::Sub && bounds[id] != kUnbounded) {
      const int input = input_behind(node.operands[0]);
      if (input >= 0 && input == input_behind(node.operands[1])) rules[input].ascending = true;
    }
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const NodeId operand = node.operands[k];
      const int64_t bound = k >= first_index ? node.bounds[k - first_index].constant() : bound_of(node, k, bounds[id]);
      if (!is_integer(graph[operand].dtype) || (node.primitive == Primitive::Sort && node.field == 1)) continue;
      bounds[operand] = std::min(bounds[operand], bound);
      const bool division = node.primitive == Primitive::Elementwise && node.op >= Op::FloorDiv && node.op <= Op::Fmod;
      divides[operand] = divides[operand] || (divides[id] && k < first_index) || (division && k == 1);
    }
    if (node.primitive == Primitive::Input && divides[id]) rules[node.input].range = {1, 100};
    if (node.primitive == Primitive::Input && bounds[id] != kUnbounded) {
      rules[node.input].range = {0, static_cast<double>(std::max<int64_t>(bounds[id] - 1, 0))};
    }
  }
  return rules;
}

Work work_of(const Graph& graph) {
  Work work;
  const std::vector<bool> live = live_nodes(graph);
  const auto bytes = [&](const Port& port) {
    const TensorSpec spec = graph.spec(port);
    return std::min(spec.bytes(), spec.numel() * size_of(spec.dtype));
  };
  std::vector<bool> is_read(graph.node_count());
  std::set<NodeId> in_place;  // the scatters by which an input is updated, which don't read the rest of it
  for (const Port& port : graph.outputs()) {
    std::set<NodeId> chain;
    int64_t scattered = 0;
    NodeId base = port.node;
    for (; graph[base].primitive == Primitive::Scatter; base = graph[base].operands[0]) {
      chain.insert(base);
      scattered += product(graph.extents(graph[base].operands[1])) * size_of(graph[base].dtype);
    }
    const bool is_partial = port.updates >= 0 && graph[base].input == port.updates;
    work.written_bytes += is_partial ? std::min(scattered, bytes(port)) : bytes(port);
    if (is_partial) in_place.merge(chain);
    if (!is_partial) is_read[port.node] = true;
  }
  for (NodeId id = graph.node_count(); id-- > 0;) {
    for (size_t n = in_place.contains(id) && !is_read[id] ? 1 : 0; live[id] && n < graph[id].operands.size(); ++n)
      is_read[graph[id].operands[n]] = true;
  }
  for (const Port& port : graph.inputs()) work.bytes += is_read[port.node] ? bytes(port) : 0;
  work.bytes += work.written_bytes;

  double largest = 0;
  add_gemms(graph, 1, work, largest);
  return work;
}

}  // namespace warpsmith
