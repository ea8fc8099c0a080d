#include "ir/checkpoints.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith::autodiff {
namespace {

// A checkpoint costs one more forward pass, so stacks that are small, or not far above the loop's own, are kept whole.
constexpr double kFewStackedBytes = 1 << 26;
constexpr double kMostStackedGrowth = 4;
// With fewer steps, two levels keep no fewer states than one.
constexpr int64_t kFewestCheckpointedSteps = 5;

double bytes_of_all_steps(const Loop& loop, std::span<const Port> ports) {
  return sum_over(ports, [&](const Port& port) {
    return static_cast<double>(loop.body.spec(port).numel()) * size_of(loop.body[port.node].dtype) *
           static_cast<double>(loop.count);
  });
}

/// The result that stacks the carried value `state` as each step leaves it, or `results()` if none does.
int field_of_stack(const Loop& loop, int state) {
  const std::vector<Port>& outputs = loop.body.outputs();
  int field = loop.carried;
  while (field < loop.results() && outputs[field].node != outputs[state].node) ++field;
  return field;
}

/// The loop with more results after its own. One that nothing reads costs nothing.
std::vector<NodeId> add_with_states(Graph& graph, Loop loop, const std::vector<NodeId>& operands) {
  for (int n = 0; n < loop.carried; ++n) {
    if (field_of_stack(loop, n) == loop.results())
      loop.body.output(fmt::format("<state {}>", loop.results()), loop.body.outputs()[n].node);
  }
  return add_loop(graph, checked_loop(std::move(loop)), operands);
}

/// Near the root of `count`. A divisor leaves no steps over, which would need code of their own.
int64_t segment_length(int64_t count) {
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(count)));
  for (int64_t length = root; length > std::max<int64_t>(root / 2, 1); --length) {
    if (count % length == 0) return length;
  }
  return root;
}

/// The slices of `whole` from `first` on, with the axes `steps` in place of the first.
NodeId slices_from(Graph& graph, NodeId whole, int64_t first, const Shape& steps) {
  Shape shape = steps;
  shape.insert(shape.end(), graph[whole].shape.begin() + 1, graph[whole].shape.end());
  const std::vector<Index> at = coordinates(shape);
  std::vector<Index> index(at.begin() + std::ssize(steps) - 1, at.end());
  index[0] = flatten({at.begin(), at.begin() + std::ssize(steps)}, steps) + first;
  return graph.view(whole, shape, index);
}

/// Runs the steps from `first` on, as nested loops with the counts `steps`, and stacks along as many axes.
std::vector<NodeId> add_steps(Graph& graph, const Loop& loop, std::vector<NodeId> operands, int64_t first,
                              const Shape& steps) {
  for (int n = loop.carried; loop.is_sliced(n); ++n) operands[n] = slices_from(graph, operands[n], first, steps);
  Loop outer{{}, loop.carried, loop.sliced, steps[0].constant(), loop.kind};
  if (steps.size() == 1) {
    outer.body = loop.body;
    return add_with_states(graph, std::move(outer), operands);
  }
  std::vector<NodeId> arguments;
  for (int n = 0; n < std::ssize(operands); ++n) {
    const Node& node = graph[operands[n]];
    const Shape shape(node.shape.begin() + (loop.is_sliced(n) ? 1 : 0), node.shape.end());
    arguments.push_back(outer.body.input(loop.body.inputs()[n].name, node.dtype, shape));
  }
  const std::vector<NodeId> results = add_steps(outer.body, loop, arguments, 0, {steps.begin() + 1, steps.end()});
  for (int n = 0; n < loop.results(); ++n) outer.body.output(loop.body.outputs()[n].name, results[n]);
  return add_with_states(graph, std::move(outer), operands);
}

std::vector<NodeId> add_in_segments(Graph& graph, const Loop& loop, std::vector<NodeId> operands) {
  const int64_t length = segment_length(loop.count);
  const int64_t left_over = loop.count % length;
  const int64_t covered = loop.count - left_over;
  const bool reversed = loop.kind == Loop::Kind::Reversed;
  const int64_t first = reversed ? left_over : 0;
  const int64_t first_left_over = reversed ? 0 : covered;

  const std::vector<NodeId> segments = add_steps(graph, loop, operands, first, {covered / length, length});
  std::copy_n(segments.begin(), loop.carried, operands.begin());
  std::vector<NodeId> results =
      left_over > 0 ? add_steps(graph, loop, operands, first_left_over, {left_over}) : segments;
  results.resize(loop.results());
  for (int n = loop.carried; n < loop.results(); ++n) {
    Shape shape = loop.body[loop.body.outputs()[n].node].shape;
    shape.insert(shape.begin(), loop.count);
    std::vector<Index> at = coordinates(shape);
    const Index step = at[0];
    at[0] = step - first_left_over;
    const NodeId rest =
        left_over > 0 ? Value(graph, results[n]).view(shape, at, within(at[0], left_over)).id() : NodeId{-1};
    at[0] = (step - first) % length;
    at.insert(at.begin(), (step - first) / length);
    results[n] = graph.view(segments[n], shape, at, within(step - first, covered), rest);
  }
  return results;
}

}  // namespace

double proportionate_bytes(const Loop& loop) {
  return kMostStackedGrowth *
         (bytes_of_all_steps(loop, std::span(loop.body.inputs()).subspan(loop.carried, loop.sliced)) +
          bytes_of_all_steps(loop, std::span(loop.body.outputs()).subspan(loop.carried)));
}

double affordable_bytes(const Loop& loop) { return std::max(kFewStackedBytes, proportionate_bytes(loop)); }

std::vector<NodeId> add_checkpointed(Graph& graph, const std::shared_ptr<const Loop>& loop,
                                     const std::vector<NodeId>& operands, std::optional<int64_t> most_bytes) {
  if (loop->kind == Loop::Kind::While) return add_loop(graph, loop, operands);
  const double states = bytes_of_all_steps(*loop, std::span(loop->body.inputs()).first(loop->carried));
  const double most = most_bytes ? static_cast<double>(*most_bytes) : affordable_bytes(*loop);
  if (states > most && loop->count >= kFewestCheckpointedSteps) return add_in_segments(graph, *loop, operands);
  std::vector<NodeId> results = add_with_states(graph, *loop, operands);
  results.resize(loop->results());
  return results;
}

std::vector<Value> states_before_steps(Graph& graph, const Node& node) {
  const Loop& loop = *node.loop;
  const std::vector<NodeId> results = add_with_states(graph, loop, node.operands);
  const std::shared_ptr<const Loop> stacking = graph[results[0]].loop;
  std::vector<Value> states;
  for (int n = 0; n < loop.carried; ++n) {
    const Value after(graph, results[field_of_stack(*stacking, n)]);
    const Value first = Value(graph, node.operands[n]).spread(after.shape(), {0});
    std::vector<Index> at = coordinates(after.shape());
    at[0] = at[0] + (loop.kind == Loop::Kind::Reversed ? 1 : -1);
    const Index has_step_before = within(at[0], loop.count);
    states.push_back(
        loop.count == 1 ? first : Value(graph, graph.view(after.id(), after.shape(), at, has_step_before, first.id())));
  }
  return states;
}

}  // namespace warpsmith::autodiff
