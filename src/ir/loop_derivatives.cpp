#include "ir/loop_derivatives.h"

#include <algorithm>
#include <utility>

#include "ir/checkpoints.h"
#include "ir/loop_builder.h"
#include "ir/step_sums.h"
#include "ir/support/ranges.h"
#include "ir/tangents.h"
#include "ir/transposition.h"

namespace warpsmith::autodiff {
namespace {

bool can_move(const Node& node) { return is_float(node.dtype) && !is_empty(node.shape); }

/// Whether each node of the body may have a tangent at some step.
std::vector<bool> moving_nodes(const Loop& loop, const std::vector<Value>& of_operands) {
  const Graph& body = loop.body;
  std::vector<bool> moves(body.node_count());
  for (size_t n = 0; n < of_operands.size(); ++n) moves[body.inputs()[n].node] = static_cast<bool>(of_operands[n]);
  for (std::vector<bool> before; before != moves;) {
    before = moves;
    for (NodeId id = 0; id < body.node_count(); ++id) {
      for (const NodeId operand : body[id].operands) moves[id] = moves[id] || (moves[operand] && can_move(body[id]));
    }
    for (int n = 0; n < loop.carried; ++n) {
      if (moves[body.outputs()[n].node]) moves[body.inputs()[n].node] = true;
    }
  }
  return moves;
}

/// Whether each carried value has a cotangent at some step. Zeros for the others could turn an infinity into NaN.
std::vector<bool> carried_cotangents(const Loop& loop, const std::vector<bool>& moves,
                                     const std::vector<Value>& of_results) {
  const Graph& body = loop.body;
  std::vector<bool> has = transformed(of_results, [](const Value& each) { return static_cast<bool>(each); });
  std::vector<bool> reached(body.node_count());
  for (std::vector<bool> before; before != has;) {
    before = has;
    for (int n = 0; n < loop.results(); ++n) {
      if (has[n]) reached[body.outputs()[n].node] = true;
    }
    for (NodeId id = body.node_count(); id-- > 0;) {
      for (const NodeId operand : body[id].operands) reached[operand] = reached[operand] || (reached[id] && moves[id]);
    }
    for (int n = 0; n < loop.carried; ++n)
      has[n] = has[n] || (reached[body.inputs()[n].node] && moves[body.inputs()[n].node]);
  }
  return has;
}

Value or_zeros(const Value& x, const Value& like) { return x ? x : like.constant(0).filling(like.shape()); }

/// What a step of `built` sees of `x`, which it takes as `loop` takes its operand n.
Value taken_alike(LoopBuilder& built, const Loop& loop, int n, const Value& x) {
  return n < loop.carried ? built.carry(x) : loop.is_sliced(n) ? built.slice(x) : built.capture(x);
}

std::vector<Value> carried_by(LoopBuilder& built, const std::vector<Value>& values) {
  return transformed(values, [&](const Value& each) { return each ? built.carry(each) : each; });
}

std::vector<Value> captured_by(LoopBuilder& built, const std::vector<Value>& values) {
  return transformed(values, [&](const Value& each) { return each ? built.capture(each) : each; });
}

/// Adds a step of `loop` on `arguments`, and gives the cotangents of those that move.
std::vector<Value> step_cotangents(Graph& body, const Loop& loop, const std::vector<Value>& arguments,
                                   const std::vector<bool>& moves, const std::vector<Value>& of_outputs,
                                   std::optional<int64_t> most_state_bytes) {
  const std::vector<NodeId> outputs = inlined(body, loop.body, transformed(arguments, &Value::id));
  std::vector<NodeId> inputs;
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (moves[loop.body.inputs()[n].node]) inputs.push_back(arguments[n].id());
  }
  const std::vector<Value> found = cotangents(body, inputs, outputs, of_outputs, most_state_bytes);
  auto next = found.begin();
  return transformed(loop.body.inputs(), [&](const Port& port) { return moves[port.node] ? *next++ : Value(); });
}

/// A while loop of at most one step is a branch, and so is its derivative. If it is not taken, the cotangents of its
/// results are those of its state.
std::vector<Value> branch_cotangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands,
                                     const std::vector<Value>& of_results, std::optional<int64_t> most_state_bytes) {
  const Loop& loop = *node.loop;
  const auto operands = transformed(node.operands, [&](NodeId id) { return Value(graph, id); });
  LoopBuilder built(graph, 1, Loop::Kind::While);
  const Value is_taken = built.carry(operands[0]);
  built.set_next(is_taken, is_taken.constant(0));
  const std::vector<Value> arguments = captured_by(built, operands);
  const std::vector<Value> given = captured_by(built, of_results);
  std::vector<Value> found =
      step_cotangents(built.body(), loop, arguments, moving_nodes(loop, of_operands), given, most_state_bytes);
  for (int n = 0; n < std::ssize(found); ++n) {
    const Value not_taken = n < loop.carried ? of_results[n] : Value();
    const Value if_taken = std::exchange(found[n], {});
    if (!of_operands[n] || (!if_taken && !not_taken)) continue;
    found[n] = built.carry(or_zeros(not_taken, operands[n]));
    built.set_next(found[n], or_zeros(if_taken, found[n]));
  }
  built.finish();
  return transformed(found, [&](const Value& state) { return built.last(state); });
}

/// The steps are not known beforehand, so it goes back through them in windows of as many states as there is room for.
std::vector<Value> while_cotangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands,
                                    const std::vector<Value>& of_results, std::optional<int64_t> most_state_bytes) {
  const Loop& loop = *node.loop;
  const auto operands = transformed(node.operands, [&](NodeId id) { return Value(graph, id); });
  const std::vector<bool> moves = moving_nodes(loop, of_operands);
  const std::vector<bool> carries = carried_cotangents(loop, moves, of_results);
  std::vector<Value> sums(operands.size());  // the state's cotangents, and then the sums for the captured operands
  for (int n = 0; n < std::ssize(sums); ++n) {
    if (n < loop.carried && carries[n]) sums[n] = or_zeros(of_results[n], operands[n]);
    if (n >= loop.carried && of_operands[n]) sums[n] = or_zeros({}, operands[n].to(compute_type(operands[n].dtype())));
  }

  const Value steps = steps_taken(loop, operands);
  LoopBuilder windows(graph, loop.count, Loop::Kind::While);
  const Value has_window = windows.carry(0 < steps);
  const Value end = windows.carry(steps);
  const std::vector<Value> of_windows = carried_by(windows, sums);
  std::vector<Value> known = captured_by(windows, operands);
  const int64_t length = window_length(loop, most_state_bytes);
  std::ranges::copy(states_in_window(loop, known, end, length), known.begin());
  const Value begin = map(Op::Maximum, end - static_cast<double>(length), 0);

  LoopBuilder back(windows.body(), length, Loop::Kind::While);
  const Value has_step = back.carry(0 < end);
  const Value step_after = back.carry(end);
  const std::vector<Value> of_steps = carried_by(back, of_windows);
  std::vector<Value> arguments = captured_by(back, known);
  for (int n = 0; n < loop.carried; ++n) arguments[n] = state_at(arguments[n], step_after - 1);
  const std::vector<Value> found = step_cotangents(
      back.body(), loop, arguments, moves, {of_steps.begin(), of_steps.begin() + loop.carried}, most_state_bytes);
  for (int n = 0; n < std::ssize(sums); ++n) {
    const Value sum = of_steps[n];
    if (sum) back.set_next(sum, n < loop.carried ? or_zeros(found[n], sum) : sum + found[n].to(sum.dtype()));
  }
  back.set_next(step_after, step_after - 1);
  back.set_next(has_step, back.capture(begin) < step_after - 1);
  back.finish();

  for (size_t n = 0; n < sums.size(); ++n) {
    if (sums[n]) windows.set_next(of_windows[n], back.last(of_steps[n]));
  }
  windows.set_next(end, begin);
  windows.set_next(has_window, 0 < begin);
  windows.finish();
  for (size_t n = 0; n < sums.size(); ++n) sums[n] = windows.last(of_windows[n]).to(operands[n].dtype());
  return sums;
}

}  // namespace

std::vector<bool> moving_results(const Loop& loop, const std::vector<Value>& of_operands) {
  const std::vector<bool> moves = moving_nodes(loop, of_operands);
  std::vector<bool> results;
  // A while loop may give its first state.
  for (int n = 0; n < loop.results(); ++n)
    results.push_back(moves[(n < loop.carried ? loop.body.inputs() : loop.body.outputs())[n].node]);
  return results;
}

std::vector<Value> loop_tangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands) {
  const Loop& loop = *node.loop;
  const std::vector<bool> moves = moving_nodes(loop, of_operands);
  LoopBuilder built(graph, loop.count, loop.kind);
  std::vector<NodeId> arguments;
  std::vector<Value> seeds;
  for (int n = 0; n < std::ssize(node.operands); ++n) {
    const Value operand(graph, node.operands[n]);
    arguments.push_back(taken_alike(built, loop, n, operand).id());
    const bool has_seed = moves[loop.body.inputs()[n].node];
    seeds.push_back(has_seed ? taken_alike(built, loop, n, or_zeros(of_operands[n], operand)) : Value());
  }
  const std::vector<NodeId> outputs = inlined(built.body(), loop.body, arguments);
  std::vector<Value> found = tangents(built.body(), arguments, seeds, outputs, loop_tangents);
  for (int n = 0; n < loop.results(); ++n) {
    if (n < loop.carried) built.set_next({built.body(), arguments[n]}, {built.body(), outputs[n]});
    if (n < loop.carried && seeds[n]) built.set_next(seeds[n], or_zeros(found[n], seeds[n]));
    if (n >= loop.carried && found[n]) built.stack(found[n]);
  }
  built.finish();
  for (int n = 0; n < loop.results(); ++n) found[n] = n < loop.carried ? built.last(seeds[n]) : built.stacked(found[n]);
  return found;
}

std::vector<Value> loop_cotangents(Graph& graph, const Node& node, const std::vector<Value>& of_operands,
                                   const std::vector<Value>& of_results, std::optional<int64_t> most_state_bytes) {
  const Loop& loop = *node.loop;
  if (loop.kind == Loop::Kind::While)
    return (loop.count == 1 ? branch_cotangents : while_cotangents)(graph, node, of_operands, of_results,
                                                                    most_state_bytes);
  const std::vector<bool> moves = moving_nodes(loop, of_operands);
  const std::vector<bool> carries = carried_cotangents(loop, moves, of_results);
  const std::vector<Value> states = states_before_steps(graph, node);
  LoopBuilder built(graph, loop.count, loop.kind == Loop::Kind::Forward ? Loop::Kind::Reversed : Loop::Kind::Forward,
                    loop.finite);
  std::vector<Value> arguments = transformed(states, [&](const Value& each) { return built.slice(each); });
  for (int n = loop.carried; n < std::ssize(node.operands); ++n)
    arguments.push_back(taken_alike(built, loop, n, {graph, node.operands[n]}));
  std::vector<Value> given(loop.results());
  for (int n = 0; n < loop.results(); ++n) {
    if (n < loop.carried && carries[n]) given[n] = built.carry(or_zeros(of_results[n], {graph, node.operands[n]}));
    if (n >= loop.carried && of_results[n]) given[n] = built.slice(of_results[n]);
  }

  std::vector<Value> found = step_cotangents(built.body(), loop, arguments, moves, given, most_state_bytes);
  StepSums step_sums(built, affordable_bytes(loop), proportionate_bytes(loop));
  std::vector<StepSums::Sum> sums(found.size());
  for (int n = 0; n < std::ssize(found); ++n) {
    if (n < loop.carried && given[n]) built.set_next(given[n], or_zeros(found[n], given[n]));
    if (n < loop.carried || !found[n]) continue;
    if (loop.is_sliced(n)) {
      built.stack(found[n]);
    } else {
      sums[n] = step_sums.add(found[n]);
    }
  }
  built.finish();
  for (int n = 0; n < std::ssize(found); ++n) {
    found[n] = n < loop.carried ? built.last(given[n])
               : sums[n]        ? sums[n]().to(arguments[n].dtype())
                                : built.stacked(found[n]);
  }
  return found;
}

}  // namespace warpsmith::autodiff
