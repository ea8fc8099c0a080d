#include "runtime/vulkan/loader.h"

#include "runtime/device/device.h"

namespace warpsmith::vulkan {

const Loader& loader() {
  static const Loader api{dlopen("libvulkan.so.1", RTLD_LAZY)};
  if (api.library == nullptr) fail<Undecided>("there is no Vulkan loader: libvulkan.so.1 was not found");
  static const uint32_t version = [] {
    uint32_t found = VK_API_VERSION_1_0;
    api.vkEnumerateInstanceVersion.quietly(&found);
    return found;
  }();
  if (version < VK_API_VERSION_1_3)
    fail<Undecided>("the Vulkan loader is for 1.{}, and 1.3 is needed", VK_API_VERSION_MINOR(version));
  return api;
}

void check(VkResult result, std::string_view deed) {
  switch (result) {
    case VK_SUCCESS:
      return;
    case VK_ERROR_DEVICE_LOST:
      fail<KernelFault>("the Vulkan device was lost, so it can't {}; a kernel failed, or ran for too long", deed);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail<Undecided>("the Vulkan device has no room to {}", deed);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail<Undecided>("no Vulkan driver is installed");
    default:
      fail<Undecided>("the Vulkan driver can't {} (VkResult {})", deed, static_cast<int>(result));
  }
}

}  // namespace warpsmith::vulkan
