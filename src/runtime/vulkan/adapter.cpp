#include "runtime/vulkan/adapter.h"

#include <algorithm>
#include <bit>

#include "ir/support/text.h"

namespace warpsmith::vulkan {
namespace {

/// A shader whose threads exchange nothing may still declare a word for it.
constexpr uint32_t kSpareSharedBytes = 16;
constexpr uint32_t kMostBlockThreads = 1024;

template <class Item>
std::vector<Item> listed(const auto& list) {
  uint32_t count = 0;
  list(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count);
  list(&count, items.data());
  return items;
}

struct Properties {
  explicit Properties(VkPhysicalDevice handle) {
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
    loader().vkGetPhysicalDeviceProperties2(handle, &all);
  }

  bool has(VkSubgroupFeatureFlags operations) const {
    return (v11.subgroupSupportedOperations & operations) == operations;
  }

  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, &v13};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
};

/// Whether it has cooperative matrices of mma.sync's shape and types.
bool multiplies_halves(const Adapter& adapter) {
  const Loader& api = loader();
  const auto extensions = listed<VkExtensionProperties>([&](uint32_t* count, auto* items) {
    api.vkEnumerateDeviceExtensionProperties(adapter.handle, nullptr, count, items);
  });
  const auto is_it = [](const auto& each) { return std::string_view(each.extensionName) == kMatrixExtension; };
  if (std::ranges::none_of(extensions, is_it)) return false;
  const auto list = reinterpret_cast<ListMatrixShapes>(
      api.vkGetInstanceProcAddr(adapter.instance.get(), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr) return false;
  const auto shapes = listed<MatrixShape>([&](uint32_t* count, auto* items) { list(adapter.handle, count, items); });
  return std::ranges::any_of(shapes, [](const MatrixShape& x) {
    return x.m == 16 && x.n == 8 && x.k == 16 && x.a == MatrixShape::kFloat16 && x.b == x.a &&
           x.c == MatrixShape::kFloat32 && x.result == x.c && x.scope == MatrixShape::kSubgroup;
  });
}

Features wanted_features(VkPhysicalDevice handle) {
  Features has;
  VkPhysicalDeviceFeatures2 chain = has.chain();
  loader().vkGetPhysicalDeviceFeatures2(handle, &chain);
  Features wanted;
  wanted.core.shaderFloat64 = chain.features.shaderFloat64;
  wanted.core.shaderInt64 = chain.features.shaderInt64;
  wanted.core.shaderInt16 = chain.features.shaderInt16;
  wanted.v11.storageBuffer16BitAccess = has.v11.storageBuffer16BitAccess;
  wanted.v12.storageBuffer8BitAccess = has.v12.storageBuffer8BitAccess;
  wanted.v12.shaderInt8 = has.v12.shaderInt8;
  wanted.v12.shaderFloat16 = has.v12.shaderFloat16;
  wanted.v12.shaderBufferInt64Atomics = has.v12.shaderBufferInt64Atomics;
  wanted.v12.shaderSharedInt64Atomics = has.v12.shaderSharedInt64Atomics;
  wanted.v12.shaderSubgroupExtendedTypes = has.v12.shaderSubgroupExtendedTypes;
  wanted.v12.scalarBlockLayout = has.v12.scalarBlockLayout;
  wanted.v12.bufferDeviceAddress = has.v12.bufferDeviceAddress;
  wanted.v12.vulkanMemoryModel = has.v12.vulkanMemoryModel;
  wanted.v12.vulkanMemoryModelDeviceScope = has.v12.vulkanMemoryModelDeviceScope;
  wanted.v13.subgroupSizeControl = has.v13.subgroupSizeControl;
  wanted.v13.computeFullSubgroups = has.v13.computeFullSubgroups;
  return wanted;
}

/// The numbers are those of the SPIR-V specification.
void list_offers(Adapter& adapter, const Properties& told) {
  const Features& has = adapter.features;
  for (const auto& [number, bits, name, present] :
       std::initializer_list<std::tuple<uint32_t, uint32_t, const char*, uint32_t>>{
           {1, 0, "shaders", 1},
           {9, 0, "shaderFloat16", has.v12.shaderFloat16},
           {10, 0, "shaderFloat64", has.core.shaderFloat64},
           {11, 0, "shaderInt64", has.core.shaderInt64},
           {12, 0, "shaderBufferInt64Atomics", has.v12.shaderBufferInt64Atomics},
           {22, 0, "shaderInt16", has.core.shaderInt16},
           {39, 0, "shaderInt8", has.v12.shaderInt8},
           {61, 0, "subgroups", told.has(VK_SUBGROUP_FEATURE_BASIC_BIT)},
           {62, 0, "subgroup votes", told.has(VK_SUBGROUP_FEATURE_VOTE_BIT)},
           {63, 0, "subgroup arithmetic", told.has(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT)},
           {64, 0, "subgroup ballots", told.has(VK_SUBGROUP_FEATURE_BALLOT_BIT)},
           {65, 0, "subgroup shuffles", told.has(VK_SUBGROUP_FEATURE_SHUFFLE_BIT)},
           {66, 0, "relative subgroup shuffles", told.has(VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT)},
           {67, 0, "clustered subgroup operations", told.has(VK_SUBGROUP_FEATURE_CLUSTERED_BIT)},
           {4433, 0, "storageBuffer16BitAccess", has.v11.storageBuffer16BitAccess},
           {4448, 0, "storageBuffer8BitAccess", has.v12.storageBuffer8BitAccess},
           {4459, 16, "shaderDenormPreserveFloat16", told.v12.shaderDenormPreserveFloat16},
           {4459, 32, "shaderDenormPreserveFloat32", told.v12.shaderDenormPreserveFloat32},
           {4461, 16, "shaderSignedZeroInfNanPreserveFloat16", told.v12.shaderSignedZeroInfNanPreserveFloat16},
           {4461, 32, "shaderSignedZeroInfNanPreserveFloat32", told.v12.shaderSignedZeroInfNanPreserveFloat32},
           {4461, 64, "shaderSignedZeroInfNanPreserveFloat64", told.v12.shaderSignedZeroInfNanPreserveFloat64},
           {4462, 16, "shaderRoundingModeRTEFloat16", told.v12.shaderRoundingModeRTEFloat16},
           {4464, 0, "float controls", 1},
           {4466, 0, "float controls", 1},
           {4467, 0, "float controls", 1},
           {5345, 0, "vulkanMemoryModel", has.v12.vulkanMemoryModel},
           {5346, 0, "vulkanMemoryModelDeviceScope", has.v12.vulkanMemoryModelDeviceScope},
           {5347, 0, "bufferDeviceAddress", has.v12.bufferDeviceAddress},
           {6022, 0, kMatrixExtension, has.cooperative.matrices}})
    adapter.offers[{number, bits}] = {name, present != 0};
}

VulkanTraits traits_of(const Adapter& adapter, const Properties& told) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const auto has = [&](uint32_t number, uint32_t bits) { return adapter.offers.at({number, bits}).second; };
  const uint64_t block =
      std::min<uint64_t>({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], kMostBlockThreads,
                          uint64_t{told.v13.maxComputeWorkgroupSubgroups} * told.v11.subgroupSize});
  const bool sizes_apart = told.v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  const bool ieee = adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU && has(9, 0) && has(22, 0) &&
                    has(4459, 16) && has(4461, 16) && has(4462, 16) && sizes_apart;
  // Only of that driver is it known which elements of a matrix a lane has.
  return {.subgroup = static_cast<int>(told.v11.subgroupSize),
          .block = static_cast<int>(std::bit_floor(block)),
          .shared_bytes = static_cast<int>(limits.maxComputeSharedMemorySize - kSpareSharedBytes),
          .keeps_subnormals = has(4459, 32) && sizes_apart,
          .ieee = ieee,
          .mma = ieee && has(6022, 0) && has(5345, 0) && told.v12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY};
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
  v13.pNext = cooperative.matrices != 0 ? &cooperative : nullptr;
  return {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11, core};
}

Adapter::Adapter(std::shared_ptr<VkInstance_T> owner, VkPhysicalDevice physical)
    : instance(std::move(owner)), handle(physical) {
  const Loader& api = loader();
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  api.vkGetPhysicalDeviceProperties2(handle, &core);
  properties = core.properties;
  if (properties.apiVersion < VK_API_VERSION_1_3) {
    lacks = "Vulkan 1.3";
    return;
  }
  const Properties told(handle);
  api.vkGetPhysicalDeviceMemoryProperties(handle, &memory);
  features = wanted_features(handle);
  if (multiplies_halves(*this)) {
    features.cooperative.matrices = VK_TRUE;
    extensions.push_back(kMatrixExtension);
  }
  driver = fmt::format("{}, {}", told.v12.driverName, told.v12.driverInfo);
  largest_buffer = static_cast<int64_t>(
      std::min({told.v11.maxMemoryAllocationSize, told.v13.maxBufferSize, VkDeviceSize{INT64_MAX}}));
  pins_subgroups = (told.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  list_offers(*this, told);

  const auto families = listed<VkQueueFamilyProperties>(
      [&](uint32_t* count, auto* items) { api.vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items); });
  const auto computes = [](const auto& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; };
  queue_family = std::ranges::find_if(families, computes) - families.begin();
  if (queue_family < families.size()) timestamp_bits = families[queue_family].timestampValidBits;

  std::vector<std::string_view> absent;
  for (const auto& [feature, present] : std::initializer_list<std::pair<const char*, bool>>{
           {"a compute queue", queue_family < families.size()},
           {"subgroups of a fixed size", pins_subgroups || told.v13.minSubgroupSize == told.v13.maxSubgroupSize},
           offers.at({5347, 0}),
           offers.at({11, 0}),
           offers.at({65, 0}),
           offers.at({4461, 32})}) {
    if (!present) absent.emplace_back(feature);
  }
  lacks = join(absent);
  target = Target::vulkan(traits_of(*this, told));
  target.name = fmt::format("{} through Vulkan", name());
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
