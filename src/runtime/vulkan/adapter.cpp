#include "runtime/vulkan/adapter.h"

#include <algorithm>
#include <bit>

#include "ir/support/text.h"

namespace warpsmith::vulkan {
namespace {

/// A shader whose threads exchange nothing may still declare a word for it.
constexpr uint32_t kSpareSharedBytes = 16;

template <class Item>
std::vector<Item> listed(const auto& list) {
  uint32_t count = 0;
  list(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count);
  list(&count, items.data());
  return items;
}

Features wanted_among(const Features& has) {
  Features wanted;
  wanted.core.shaderFloat64 = has.core.shaderFloat64;
  wanted.core.shaderInt64 = has.core.shaderInt64;
  wanted.core.shaderInt16 = has.core.shaderInt16;
  wanted.v11.storageBuffer16BitAccess = has.v11.storageBuffer16BitAccess;
  wanted.v12.storageBuffer8BitAccess = has.v12.storageBuffer8BitAccess;
  wanted.v12.shaderInt8 = has.v12.shaderInt8;
  wanted.v12.shaderBufferInt64Atomics = has.v12.shaderBufferInt64Atomics;
  wanted.v12.shaderSharedInt64Atomics = has.v12.shaderSharedInt64Atomics;
  wanted.v12.bufferDeviceAddress = has.v12.bufferDeviceAddress;
  wanted.v13.subgroupSizeControl = has.v13.subgroupSizeControl;
  wanted.v13.computeFullSubgroups = has.v13.computeFullSubgroups;
  return wanted;
}

int rank_of(const Adapter& adapter) {
  constexpr std::array kOrder = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                 VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU};
  const auto place = std::ranges::find(kOrder, adapter.properties.deviceType) - kOrder.begin();
  return static_cast<int>(adapter.lacks.empty() ? place : kOrder.size() + 1);
}

}  // namespace

VkPhysicalDeviceFeatures2 Features::chain() {
  v11.pNext = &v12;
  v12.pNext = &v13;
  return {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11, core};
}

Adapter::Adapter(std::shared_ptr<VkInstance_T> owner, VkPhysicalDevice physical)
    : instance(std::move(owner)), handle(physical) {
  const Loader& api = loader();
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  api.vkGetPhysicalDeviceProperties2(handle, &all);
  properties = all.properties;
  target.name = properties.deviceName;
  if (properties.apiVersion < VK_API_VERSION_1_3) {
    lacks = "Vulkan 1.3";
    return;
  }
  all.pNext = &v11;
  api.vkGetPhysicalDeviceProperties2(handle, &all);
  api.vkGetPhysicalDeviceMemoryProperties(handle, &memory);
  Features has;
  VkPhysicalDeviceFeatures2 chain = has.chain();
  api.vkGetPhysicalDeviceFeatures2(handle, &chain);
  has.core = chain.features;
  features = wanted_among(has);
  driver = fmt::format("{}, {}", v12.driverName, v12.driverInfo);
  largest_buffer =
      static_cast<int64_t>(std::min({v11.maxMemoryAllocationSize, v13.maxBufferSize, VkDeviceSize{INT64_MAX}}));

  const auto families = listed<VkQueueFamilyProperties>(
      [&](uint32_t* count, auto* items) { api.vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items); });
  const auto computes = [](const auto& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; };
  queue_family = std::ranges::find_if(families, computes) - families.begin();

  pins_subgroups = (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  const auto has_operations = [&](VkSubgroupFeatureFlags some) { return v11.subgroupSupportedOperations & some; };
  std::vector<std::string_view> absent;
  for (const auto& [name, present] : std::initializer_list<std::pair<const char*, uint32_t>>{
           {"a compute queue", queue_family < families.size()},
           {"bufferDeviceAddress", has.v12.bufferDeviceAddress},
           {"shaderInt64", has.core.shaderInt64},
           {"subgroups of a fixed size", pins_subgroups || v13.minSubgroupSize == v13.maxSubgroupSize},
           {"subgroup shuffles", has_operations(VK_SUBGROUP_FEATURE_SHUFFLE_BIT)},
           {"shaderSignedZeroInfNanPreserveFloat32", v12.shaderSignedZeroInfNanPreserveFloat32}}) {
    if (present == 0) absent.emplace_back(name);
  }
  lacks = join(absent);
  // The numbers are those of the SPIR-V specification.
  for (const auto& [capability, name, present] : std::initializer_list<std::tuple<uint32_t, const char*, uint32_t>>{
           {10, "shaderFloat64", has.core.shaderFloat64 & v12.shaderSignedZeroInfNanPreserveFloat64},
           {12, "shaderBufferInt64Atomics", has.v12.shaderBufferInt64Atomics},
           {22, "shaderInt16", has.core.shaderInt16},
           {39, "shaderInt8", has.v12.shaderInt8},
           {64, "subgroup ballots", has_operations(VK_SUBGROUP_FEATURE_BALLOT_BIT)},
           {4433, "storageBuffer16BitAccess", has.v11.storageBuffer16BitAccess},
           {4448, "storageBuffer8BitAccess", has.v12.storageBuffer8BitAccess},
           {4464, "shaderDenormPreserveFloat32", v12.shaderDenormPreserveFloat32}}) {
    if (present == 0) missing[capability] = name;
  }

  const VkPhysicalDeviceLimits& limits = properties.limits;
  const uint32_t block = std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U,
                                   v13.maxComputeWorkgroupSubgroups * v11.subgroupSize});
  const bool keeps_subnormals = v12.shaderDenormPreserveFloat32 != 0 &&
                                v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  target = Target::vulkan(static_cast<int>(v11.subgroupSize), static_cast<int>(std::bit_floor(block)),
                          static_cast<int>(limits.maxComputeSharedMemorySize - kSpareSharedBytes), keeps_subnormals);
  target.name = properties.deviceName;
}

std::vector<Adapter> adapters() {
  const Loader& api = loader();
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "warpsmith", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance made = nullptr;
  check(api.vkCreateInstance(&info, nullptr, &made), "start");
  const std::shared_ptr<VkInstance_T> instance(made,
                                               [&api](VkInstance own) { api.vkDestroyInstance.quietly(own, nullptr); });
  std::vector<Adapter> found;
  for (VkPhysicalDevice each : listed<VkPhysicalDevice>(
           [&](uint32_t*count, auto*items) { api.vkEnumeratePhysicalDevices(made, count, items); }))
    found.emplace_back(instance, each);
  std::ranges::stable_sort(found, {}, rank_of);
  return found;
}

Adapter adapter_at(int ordinal) {
  std::vector<Adapter> all = adapters();
  if (ordinal < 0 || ordinal >= std::ssize(all))
    fail<Undecided>("there is no device vulkan:{}; this machine has {}", ordinal, all.size());
  return std::move(all[ordinal]);
}

}  // namespace warpsmith::vulkan
