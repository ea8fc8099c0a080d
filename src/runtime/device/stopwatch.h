#pragma once

#include <functional>
#include <memory>

#include "runtime/device/device.h"

namespace warpsmith {

/// Queues work on the stream that it is given.
using StreamWork = std::function<void(Stream)>;

/// Times work on a GPU with events, on a stream of its own.
class Stopwatch {
 public:
  /// `gpu` must not be the simulator.
  explicit Stopwatch(Device& gpu);

  /// Runs `work` between two events, and waits. `lead_in` runs first, untimed, so that the GPU does not wait for the
  /// host to queue `work`.
  double microseconds(const StreamWork& work, const StreamWork& lead_in = nullptr);
  /// Captures `work` in a CUDA graph, and gives the work of replaying it.
  StreamWork capture(const StreamWork& work);

 private:
  void* context_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> start_;
  std::shared_ptr<void> end_;
};

}  // namespace warpsmith
