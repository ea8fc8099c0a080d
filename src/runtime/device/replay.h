#pragma once

#include <functional>
#include <memory>

#include "runtime/device/device.h"

namespace warpsmith {

/// What `replaying` needs of a device.
struct Recorder {
  /// Captures work in a CUDA graph, and gives the work of launching that.
  std::function<StreamWork(const StreamWork&)> capture;
  /// Whether the caller is capturing the stream in a graph of its own.
  std::function<bool(Stream)> is_capturing;
};

/// `gpu` must not be the simulator.
Recorder recorder_of(Device& gpu);

/// `program`, run as one CUDA graph from the second call on that gives it the same addresses. A caching allocator
/// hands a loop the same addresses again and again, so nothing is copied, and no result is overwritten by a later call.
std::shared_ptr<const Program> replaying(std::shared_ptr<const Program> program, Recorder recorder);

}  // namespace warpsmith
