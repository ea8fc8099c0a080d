#include "ir/checkpoints.h"

#include <algorithm>
#include <cmath>

#include "ir/loop_builder.h"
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

/// The result that stacks the carried value `state` as each step finds or leaves it, or `results()` if none does.
int field_of_stack(const Loop& loop, int state) {
  const std::vector<Port>& outputs = loop.body.outputs();
  const auto is_state = [&](NodeId id) { return id == outputs[state].node || id == loop.body.inputs()[state].node; };
  int field = loop.carried;
  while (field < loop.results() && !is_state(outputs[field].node)) ++field;
  return field;
}

/// The loop with more results after its own. One that nothing reads costs nothing.
std::vector<NodeId> add_with_states(Graph& graph, Loop loop, const std::vector<NodeId>& operands) {
  for (int n = 0; n < loop.carried; ++n) {
    if (field_of_stack(loop, n) == loop.results())
      loop.body.output(fmt::format("<state {}>", loop.results()), loop.body.inputs()[n].node);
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
    outer.finite = loop.finite;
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

/// Makes `built` take the steps of the while loop `loop` too, and gives the state that each starts from.
std::vector<Value> add_while_steps(LoopBuilder& built, const Loop& loop, const std::vector<Value>& operands) {
  std::vector<Value> arguments;
  for (const Value& each : operands)
    arguments.push_back(std::ssize(arguments) < loop.carried ? built.carry(each) : built.capture(each));
  const std::vector<NodeId> next = inlined(built.body(), loop.body, transformed(arguments, &Value::id));
  arguments.resize(loop.carried);
  for (int n = 0; n < loop.carried; ++n) built.set_next(arguments[n], {built.body(), next[n]});
  return arguments;
}

/// Where a window keeps the state of a step, as a gather or a scatter of that state's shape needs it.
struct WindowSlot {
  WindowSlot(const Value& window, const Value& step) : length(window.shape()[0]) {
    Shape shape = window.shape();
    shape.erase(shape.begin());
    lookup = map(Op::Remainder, step, static_cast<double>(length.constant())).filling(shape).id();
    index = coordinates(shape);
    index.insert(index.begin(), looked_up(0, length));
  }

  Index length;
  NodeId lookup = -1;
  std::vector<Index> index;
};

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
    const int field = field_of_stack(*stacking, n);
    if (stacking->body.outputs()[field].node == stacking->body.inputs()[n].node) {
      states.emplace_back(graph, results[field]);
      continue;
    }
    const Value after(graph, results[field]);
    const Value first = Value(graph, node.operands[n]).spread(after.shape(), {0});
    std::vector<Index> at = coordinates(after.shape());
    at[0] = at[0] + (loop.kind == Loop::Kind::Reversed ? 1 : -1);
    const Index has_step_before = within(at[0], loop.count);
    states.push_back(
        loop.count == 1 ? first : Value(graph, graph.view(after.id(), after.shape(), at, has_step_before, first.id())));
  }
  return states;
}

Value steps_taken(const Loop& loop, const std::vector<Value>& operands) {
  Graph& graph = operands[0].graph();
  LoopBuilder built(graph, loop.count, Loop::Kind::While);
  add_while_steps(built, loop, operands);
  const Value steps = built.carry({graph, graph.integer_constant(DType::I32, 0)});
  built.set_next(steps, steps + 1);
  built.finish();
  return built.last(steps);
}

int64_t window_length(const Loop& loop, std::optional<int64_t> most_bytes) {
  const double states = bytes_of_all_steps(loop, std::span(loop.body.inputs()).first(loop.carried));
  const double share = (most_bytes ? static_cast<double>(*most_bytes) : kFewStackedBytes) / states;
  return std::max<int64_t>(1, static_cast<int64_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(loop.count)));
}

std::vector<Value> states_in_window(const Loop& loop, const std::vector<Value>& operands, const Value& end,
                                    int64_t length) {
  LoopBuilder built(end.graph(), loop.count, Loop::Kind::While);
  Graph& body = built.body();
  const Value goes_on = built.carry(0 < end);
  const Value step = built.carry(end.constant(0));
  built.set_next(step, step + 1);
  built.set_next(goes_on, step + 1 < built.capture(end));
  std::vector<Value> windows;
  for (const Value& state : add_while_steps(built, loop, operands)) {
    Shape shape = state.shape();
    shape.insert(shape.begin(), length);
    const Value window = built.carry(operands[windows.size()].constant(0).filling(shape));
    const WindowSlot slot(window, step);
    built.set_next(window, {body, body.scatter({}, window.id(), state.id(), {slot.lookup}, {slot.length}, slot.index)});
    windows.push_back(window);
  }
  built.finish();
  return transformed(windows, [&](const Value& window) { return built.last(window); });
}

Value state_at(const Value& window, const Value& step) {
  const WindowSlot slot(window, step);
  return {window.graph(), window.graph().gather(window.id(), {slot.lookup}, {slot.length}, slot.index)};
}

}  // namespace warpsmith::autodiff
