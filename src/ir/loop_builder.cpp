#include "ir/loop_builder.h"

#include "ir/rewrite.h"
#include "ir/support/error.h"

namespace warpsmith::autodiff {

Value LoopBuilder::carry(const Value& first) { return add_input(carried_, first, first.shape()); }

Value LoopBuilder::slice(const Value& whole) {
  const Shape shape = whole.shape();
  return add_input(sliced_, whole, {shape.begin() + 1, shape.end()});
}

Value LoopBuilder::capture(const Value& whole) { return add_input(captured_, whole, whole.shape()); }

Value LoopBuilder::add_input(Links& links, const Value& operand, const Shape& shape) {
  const NodeId id = body_.input(fmt::format("in{}", body_.inputs().size()), operand.dtype(), shape);
  links[id] = operand.id();
  return {body_, id};
}

Value LoopBuilder::find(const Links& links, const Value& inner) const {
  const auto link = inner ? links.find(inner.id()) : links.end();
  return link == links.end() ? Value() : Value(graph_, link->second);
}

void LoopBuilder::finish() {
  const auto add_output = [](Graph& body, NodeId id) { body.output(fmt::format("out{}", body.outputs().size()), id); };
  for (const auto& [state, first] : carried_) add_output(body_, nexts_.at(state));
  for (const auto& [value, result] : stacks_) add_output(body_, value);
  if (body_.outputs().empty()) return;

  const std::vector<bool> live = live_nodes(body_);
  Loop loop{.carried = static_cast<int>(carried_.size()), .count = count_, .kind = kind_, .finite = finite_};
  std::vector<NodeId> operands;
  std::vector<NodeId> arguments(body_.inputs().size(), -1);
  for (const Links* links : {&carried_, &sliced_, &captured_}) {
    for (const auto& [id, operand] : *links) {
      if (!live[id] && links != &carried_) continue;
      const Node& node = body_[id];
      arguments[node.input] = loop.body.input(fmt::format("in{}", operands.size()), node.dtype, node.shape);
      operands.push_back(operand);
      if (links == &sliced_) ++loop.sliced;
    }
  }
  for (const NodeId id : inlined(loop.body, body_, arguments)) add_output(loop.body, id);

  const std::vector<NodeId> results = add_loop(graph_, checked_loop(std::move(loop)), operands);
  auto result = results.begin();
  for (const auto& [state, first] : carried_) lasts_[state] = *result++;
  for (auto& [value, stack] : stacks_) stack = *result++;
}

}  // namespace warpsmith::autodiff
