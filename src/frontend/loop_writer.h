#pragma once

#include "frontend/tensor.h"
#include "ir/loop.h"

namespace warpsmith::aten {

/// Writes a counted loop of one state, which slices its operands as its step comes to need them.
class LoopWriter {
 public:
  LoopWriter(const Tensor& first, int64_t count, bool finite);

  const Tensor& state() const { return state_; }
  Tensor slice(const Tensor& whole);
  /// Takes the next state and the values to stack, and gives the loop's results.
  std::vector<Tensor> finish(const std::vector<Tensor>& outputs);

 private:
  Tensor input(const Tensor& operand, size_t first_axis);

  Graph& graph_;
  Loop loop_;
  std::vector<NodeId> operands_;
  Tensor state_;
};

}  // namespace warpsmith::aten
