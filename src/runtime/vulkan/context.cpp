#include "runtime/vulkan/context.h"

#include <array>

namespace warpsmith::vulkan {
namespace {

constexpr int64_t kBufferUnit = 256;
constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

void require_usable(const Adapter& adapter) {
  if (!adapter.lacks.empty()) fail<Undecided>("the Vulkan device {} lacks {}", adapter.name(), adapter.lacks);
}

/// The first type of memory that has the properties of one of the wishes, which come best first.
uint32_t memory_type(const Adapter& adapter, uint32_t allowed, Buffer::Kind kind) {
  const bool is_private = kind == Buffer::Kind::Private;
  for (const VkMemoryPropertyFlags wish : {kLocal | kCached, is_private ? kLocal : kCached, kVisible}) {
    for (uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (adapter.memory.memoryTypes[type].propertyFlags & wish) == wish) return type;
    }
  }
  fail<Undecided>("the Vulkan device {} has no memory that the host can see", adapter.name());
}

}  // namespace

Context::Context(Adapter physical) : adapter(std::move(physical)) {
  require_usable(adapter);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkPhysicalDeviceFeatures2 features = adapter.features.chain();
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(adapter.extensions.size()),
                                .ppEnabledExtensionNames = adapter.extensions.data()};
  VkDevice made = nullptr;
  check(api.vkCreateDevice(adapter.handle, &info, nullptr, &made), "open the device");
  device = {made,
            [instance = adapter.instance, &api = api](VkDevice own) { api.vkDestroyDevice.quietly(own, nullptr); }};
  api.vkGetDeviceQueue(made, adapter.queue_family, 0, &queue_);
  start();
}

Context::Context(Adapter physical, VkDevice own, VkQueue own_queue)
    : adapter(std::move(physical)), device(own, [](VkDevice /*borrowed*/) {}), queue_(own_queue) {
  require_usable(adapter);
  start();
}

void Context::start() {
  pool_ = create(api.vkCreateCommandPool, api.vkDestroyCommandPool,
                 VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                         .queueFamilyIndex = adapter.queue_family},
                 "make a command pool");
  fence_ = create(api.vkCreateFence, api.vkDestroyFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                  "make a fence");
  const std::array<VkDescriptorSetLayoutBinding, 2> both = {
      {{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1, VK_SHADER_STAGE_COMPUTE_BIT},
       {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT}}};
  bindings = create(api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout,
                    VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                    .bindingCount = both.size(),
                                                    .pBindings = both.data()},
                    "lay out descriptors");
  VkDescriptorSetLayout set = bindings.get();
  layout = create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout,
                  VkPipelineLayoutCreateInfo{
                      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &set},
                  "lay out pipelines");
}

Buffer Context::allocate(int64_t bytes, Buffer::Kind kind) const {
  Buffer buffer{.bytes = (bytes / kBufferUnit + 1) * kBufferUnit};
  if (buffer.bytes > adapter.largest_buffer) {
    fail<Undecided>("{} MiB are needed in one piece, and the Vulkan device {} gives at most {}", bytes >> 20,
                    adapter.name(), adapter.largest_buffer >> 20);
  }
  const std::string deed = fmt::format("hold {} MiB more", bytes >> 20);
  buffer.handle =
      create(api.vkCreateBuffer, api.vkDestroyBuffer,
             VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = static_cast<VkDeviceSize>(buffer.bytes),
                                .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                         VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT},
             deed);
  VkMemoryRequirements needs{};
  api.vkGetBufferMemoryRequirements(device.get(), buffer.handle.get(), &needs);
  const uint32_t type = memory_type(adapter, needs.memoryTypeBits, kind);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  buffer.memory =
      create(api.vkAllocateMemory, api.vkFreeMemory,
             VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &addressed, needs.size, type}, deed);
  check(api.vkBindBufferMemory(device.get(), buffer.handle.get(), buffer.memory.get(), 0), deed);
  const VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer.handle.get()};
  buffer.address = api.vkGetBufferDeviceAddress(device.get(), &which);
  if (kind == Buffer::Kind::Mapped || (adapter.memory.memoryTypes[type].propertyFlags & kCached) == kCached) {
    void* mapped = nullptr;
    check(api.vkMapMemory(device.get(), buffer.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), "map memory");
    buffer.mapped = static_cast<char*>(mapped);
  }
  return buffer;
}

Owned<VkCommandBuffer> Context::record(const std::function<void(VkCommandBuffer)>& write) {
  const VkCommandBufferAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.get(), .commandBufferCount = 1};
  VkCommandBuffer made = nullptr;
  check(api.vkAllocateCommandBuffers(device.get(), &info, &made), "make a command buffer");
  Owned<VkCommandBuffer> commands(made, [this](VkCommandBuffer own) {
    const std::lock_guard lock(mutex);
    api.vkFreeCommandBuffers.quietly(device.get(), pool_.get(), 1, &own);
  });
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api.vkBeginCommandBuffer(made, &begin), "record commands");
  barrier(made);
  write(made);
  barrier(made);
  check(api.vkEndCommandBuffer(made), "record commands");
  return commands;
}

void Context::barrier(VkCommandBuffer commands) const {
  constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  api.vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, nullptr, 0, nullptr);
}

/// The driver's threads are gone after a fork, so a wait would never end.
void Context::require_own_process() const {
  if (getpid() != process_) fail<Undecided>("a Vulkan device can't be used after a fork; start the process with spawn");
}

void Context::run(VkCommandBuffer commands) {
  require_own_process();
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  VkFence fence = fence_.get();
  check(api.vkQueueSubmit(queue_, 1, &info, fence), "start its work");
  check(api.vkWaitForFences(device.get(), 1, &fence, VK_TRUE, UINT64_MAX), "finish its work");
  check(api.vkResetFences(device.get(), 1, &fence), "reset a fence");
}

}  // namespace warpsmith::vulkan
