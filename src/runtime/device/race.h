#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/worker.h"

namespace warpsmith {

double median(std::vector<double> values);

/// Takes samples of `count` contenders in turn, for up to `rounds` rounds, and stops sampling one that is clearly
/// slower than the best. Gives each one's samples.
std::vector<std::vector<double>> interleave(size_t count, int rounds, const std::function<double(size_t)>& sample);

/// Copies of a problem's tensors that together overflow L2, so that a call finds none of its inputs there.
class RotatingSets {
 public:
  RotatingSets(Device& device, const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs);

  size_t count() const { return inputs_.size(); }
  const std::vector<void*>& inputs(size_t set) const { return inputs_[set % inputs_.size()]; }
  const std::vector<void*>& outputs(size_t set) const { return outputs_[set % outputs_.size()]; }
  void run(const Program& program, size_t set, void* workspace, Stream stream) const;

 private:
  Memory memory_;
  std::vector<std::vector<void*>> inputs_;
  std::vector<std::vector<void*>> outputs_;
};

/// The work of `Worker::race`, in the calling process. `starting` is told each candidate before it runs.
/// A KernelFault on a GPU, which spoils the context, is thrown.
std::vector<Measurement> race_here(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
                                   const std::function<void(size_t candidate)>& starting);

}  // namespace warpsmith
