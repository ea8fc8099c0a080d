#pragma once

#include "runtime/device/arguments.h"
#include "runtime/device/gpu.h"

namespace warpsmith {

/// The kernel that hands a condition to a graph.
Compiled loop_condition_code(const CompileOptions& options);

/// While loops as conditional nodes of a CUDA graph, so that the host waits for none of their steps.
class GraphLoops {
 public:
  explicit GraphLoops(Gpu& gpu);
  static bool are_supported();

  /// If `stream` is being captured, the loop joins that graph, and stops the kernel if it passes its limit. If not, it
  /// runs as a graph of its own from the second time that it meets the same addresses, since making one takes as long
  /// as waiting for some forty steps.
  Repeated repeat(Stream stream, const WhileLoop& loop, const StreamWork& step) const;

 private:
  using Instance = std::shared_ptr<void>;

  Instance graph_of(const WhileLoop& loop, const StreamWork& step) const;
  void add_loop(Stream stream, const WhileLoop& loop, bool traps, const StreamWork& step) const;

  cuda::Handle context_;
  cuda::Handle kernel_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<uintptr_t>, Instance> graphs_;  // null for addresses that were seen once
};

}  // namespace warpsmith
