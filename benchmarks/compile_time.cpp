// The time of a cold compile, with no tuning, against the size of the graph. No two layers are alike, so none is
// reused.
#include <fmt/core.h>

#include <chrono>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "runtime/device/compile.h"

namespace warpsmith {
namespace {

/// Layers of a norm, a GEMM and a residual, each with a constant of its own.
Graph layers(int nodes) {
  Graph graph;
  const Shape shape = {512, 256};
  const Shape terms = {512, 256, 256};
  const std::vector<Index> at = coordinates(terms);
  NodeId x = graph.input("x", DType::BF16, shape);
  for (int layer = 0; graph.node_count() < nodes; ++layer) {
    const NodeId number = graph.constant(DType::BF16, 1 + layer);
    const NodeId mean = graph.view(graph.reduce(Reducer::Moments, x, {1}), shape, {at[0]});
    const NodeId normal = graph.elementwise(Op::Mul, {graph.elementwise(Op::Sub, {x, mean}), number});
    const NodeId weights = graph.input(fmt::format("w{}", layer), DType::BF16, {256, 256});
    const NodeId products = graph.elementwise(
        Op::Mul, {graph.view(normal, terms, {at[0], at[2]}), graph.view(weights, terms, {at[1], at[2]})});
    const NodeId shifted = graph.elementwise(Op::Add, {graph.reduce(Reducer::Sum, products, {2}), number});
    x = graph.elementwise(Op::Add, {x, graph.elementwise(Op::Tanh, {shifted})});
  }
  graph.output("y", x);
  return graph;
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace
}  // namespace warpsmith

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace warpsmith;
  fmt::print("nodes  kernels  plan and generate  compile  (seconds; point WARPSMITH_CACHE_DIR at an empty folder)\n");
  int round = 0;
  for (const int nodes : {100, 300, 1000}) {
    const Graph graph = layers(nodes);
    const auto start = std::chrono::steady_clock::now();
    Executable executable = generate(plan_graph(graph, {}).schedule(), {});
    const double planning = seconds_since(start);
    for (Executable::Source& source : executable.sources)
      source.text += fmt::format("// {}\n", round);  // not the last round's
    ++round;
    const size_t kernels = compile(std::move(executable), {}).binaries.size();
    fmt::print("{:5} {:8} {:18.2f} {:8.2f}\n", graph.node_count(), kernels, planning, seconds_since(start) - planning);
  }
}
