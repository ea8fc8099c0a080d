#pragma once

#include "runtime/device/arguments.h"
#include "runtime/vulkan/vulkan_device.h"

namespace warpsmith::vulkan {

/// Where the tensors of one run lie on the device. It copies in those that are the host's.
class Placement {
 public:
  /// `written` says which inputs the launches may write.
  Placement(VulkanDevice& device, const Executable& executable, const RunPointers& run,
            const std::vector<bool>& written);

  /// Of a byte of a tensor or of the workspace.
  Place of(const char* pointer) const;
  /// Copies back what the launches may have written.
  void finish();
  bool is_all_on_device() const { return host_spans_.empty(); }

 private:
  struct Span {
    const char* start = nullptr;
    const char* end = nullptr;
    bool is_written = false;
    bool is_workspace = false;
    Place place;
  };

  VulkanDevice& device_;
  std::vector<Span> host_spans_;  // in order, and apart from each other
  std::vector<Span> results_;
};

}  // namespace warpsmith::vulkan
