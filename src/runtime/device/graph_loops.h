#pragma once

#include "runtime/device/gpu.h"

namespace warpsmith {

/// The kernel that hands a condition to a graph.
Compiled loop_condition_code(const CompileOptions& options);

/// While loops as conditional nodes of a CUDA graph, so that the host waits for none of their steps.
class GraphLoops {
 public:
  explicit GraphLoops(Gpu& gpu);

  /// Adds a loop to the graph that `stream` is being captured into. One that passes its limit stops the kernel.
  void capture(Stream stream, const char* condition, int64_t limit, const StreamWork& step) const;

 private:
  cuda::Handle context_;
  cuda::Handle kernel_;
};

}  // namespace warpsmith
