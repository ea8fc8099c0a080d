#pragma once

#include <unistd.h>

#include <functional>
#include <mutex>

#include "runtime/vulkan/adapter.h"

namespace warpsmith::vulkan {

/// A handle that is destroyed with its last copy, and keeps its device alive until then.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Memory that kernels reach by its address.
struct Buffer {
  enum class Kind : uint8_t {
    Mapped,   // the host reads and writes it quickly
    Private,  // kernels do. It is mapped too where the host and the device share their memory
  };

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> handle;
  VkDeviceAddress address = 0;
  char* mapped = nullptr;
  int64_t bytes = 0;
};

/// A logical device and one of its queues. A caller that records or submits commands holds `mutex`.
class Context {
 public:
  /// Undecided if the device can't run kernels.
  explicit Context(Adapter physical);
  /// On a device and a queue that the caller owns.
  Context(Adapter physical, VkDevice own, VkQueue own_queue);

  /// Calls one of Vulkan's pairs of functions that create and destroy.
  template <class Info, class Handle>
  Owned<Handle> create(const Imported<VkResult(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*)>& make,
                       const Imported<void(VkDevice, Handle, const VkAllocationCallbacks*)>& destroy, const Info& info,
                       std::string_view deed) const {
    require_own_process();
    Handle handle = nullptr;
    check(make(device.get(), &info, nullptr, &handle), deed);
    return own(handle, destroy);
  }
  template <class Handle>
  Owned<Handle> own(Handle handle,
                    const Imported<void(VkDevice, Handle, const VkAllocationCallbacks*)>& destroy) const {
    return {handle, [owner = device, &destroy](Handle owned) { destroy.quietly(owner.get(), owned, nullptr); }};
  }

  /// Undecided if there is no room, or the device takes no buffer so large.
  Buffer allocate(int64_t bytes, Buffer::Kind kind) const;

  /// The commands that `write` gives, after all earlier work and before the host's next access.
  Owned<VkCommandBuffer> record(const std::function<void(VkCommandBuffer)>& write);
  /// Lets the commands that follow see what those before wrote.
  void barrier(VkCommandBuffer commands) const;
  /// Submits them, and waits.
  void run(VkCommandBuffer commands);

  const Loader& api = loader();
  Adapter adapter;
  Owned<VkDevice> device;
  /// Every kernel's: its arguments at binding 0, at a dynamic offset, and the word for its faults at binding 1.
  Owned<VkDescriptorSetLayout> bindings;
  Owned<VkPipelineLayout> layout;
  std::recursive_mutex mutex;
  /// While it is there, each recording that runs adds its time.
  std::optional<double> timed_microseconds;

 private:
  void start();
  void require_own_process() const;

  pid_t process_ = getpid();
  VkQueue queue_ = nullptr;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
};

}  // namespace warpsmith::vulkan
