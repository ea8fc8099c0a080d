#include "frontend/loop_writer.h"

#include "ir/support/ranges.h"

namespace warpsmith::aten {

LoopWriter::LoopWriter(const Tensor& first, int64_t count, bool finite)
    : graph_(first.graph()), loop_{.carried = 1, .count = count, .finite = finite}, state_(input(first, 0)) {}

Tensor LoopWriter::slice(const Tensor& whole) {
  const auto known = std::find(operands_.begin() + 1, operands_.end(), whole.id());
  if (known == operands_.end()) return input(whole, 1);
  return {loop_.body, loop_.body.inputs()[known - operands_.begin()].node};
}

std::vector<Tensor> LoopWriter::finish(const std::vector<Tensor>& outputs) {
  add_outputs(loop_.body, transformed(outputs, &Tensor::id));
  loop_.sliced = static_cast<int>(operands_.size()) - 1;
  return transformed(add_loop(graph_, checked_loop(std::move(loop_)), operands_),
                     [&](NodeId id) { return Tensor(graph_, id); });
}

Tensor LoopWriter::input(const Tensor& operand, size_t first_axis) {
  operands_.push_back(operand.id());
  const Shape shape =
      transformed(part(operand.shape(), first_axis), [](const Index& size) { return Index(fixed(size)); });
  return {loop_.body, loop_.body.input(fmt::format("in{}", loop_.body.inputs().size()), operand.dtype(), shape)};
}

}  // namespace warpsmith::aten
