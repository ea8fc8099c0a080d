#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ir/support/target.h"
#include "runtime/device/spirv.h"
#include "runtime/vulkan/loader.h"
#include "runtime/vulkan/matrices.h"

namespace warpsmith::vulkan {

/// The features that kernels may use, as vkCreateDevice takes them.
struct Features {
  VkPhysicalDeviceFeatures core{};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  MatrixFeatures cooperative;

  /// It points into this object.
  VkPhysicalDeviceFeatures2 chain();
};

/// A physical device, as it describes itself.
struct Adapter {
  Adapter(std::shared_ptr<VkInstance_T> owner, VkPhysicalDevice physical);

  std::string_view name() const { return properties.deviceName; }

  std::shared_ptr<VkInstance_T> instance;  // which owns nothing if it is the caller's
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  Features features;
  std::vector<const char*> extensions;  // that those need
  std::string driver;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  int64_t largest_buffer = 0;
  bool pins_subgroups = false;  // a pipeline can ask for their size
  Target target;
  std::string lacks;  // what every kernel needs, if it has not all of that
  std::map<ShaderFacts::Need, std::pair<const char*, bool>> offers;  // the feature for each, and whether it has that
};

/// The machine's devices. Those that can run kernels come first, and among those discrete GPUs first and CPUs last.
std::vector<Adapter> adapters();
/// Undecided if there are not so many.
Adapter adapter_at(int ordinal);

}  // namespace warpsmith::vulkan
