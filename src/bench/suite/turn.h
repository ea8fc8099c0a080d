#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/support/system.h"
#include "runtime/device/device.h"

namespace warpsmith {

/// A share of a GPU, held against this user's other processes on the machine. Timing takes the whole of it; checks of
/// values, which leave the GPU idle half of the time, run side by side. A process that dies gives its share back.
class GpuTurn {
 public:
  /// Waits until `share` of the GPU, from 0 to 1, is free. Nobody who comes later is served while it is next in line.
  GpuTurn(const std::string& folder, double share);
  GpuTurn(const GpuTurn&) = delete;

  void end() { held_.clear(); }

 private:
  std::vector<Descriptor> held_;
};

/// Where the turns at a GPU are kept.
std::string turns_folder(const Device& gpu);

/// The share of a GPU with this much memory that verifying `graph` is likely to need.
double share_to_verify(const Graph& graph, int64_t memory_bytes);

}  // namespace warpsmith
