#include "runtime/vulkan/recording.h"

#include <array>
#include <cstring>

namespace warpsmith::vulkan {

Recording::Recording(Context& context, std::vector<Command> commands, int64_t table_bytes)
    : context_(context),
      commands_(std::move(commands)),
      table_(context.allocate(table_bytes + kArgumentBytes, Buffer::Kind::Mapped)),
      fault_(context.allocate(sizeof(uint32_t), Buffer::Kind::Mapped)) {
  const Loader& api = context.api;
  const std::array<VkDescriptorPoolSize, 2> kinds = {
      {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1}, {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}}};
  pool_ = context.create(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool,
                         VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                    .maxSets = 1,
                                                    .poolSizeCount = kinds.size(),
                                                    .pPoolSizes = kinds.data()},
                         "make descriptors");
  VkDescriptorSetLayout layout = context.bindings.get();
  const VkDescriptorSetAllocateInfo one{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, pool_.get(), 1,
                                        &layout};
  VkDescriptorSet set = nullptr;
  check(api.vkAllocateDescriptorSets(context.device.get(), &one, &set), "make descriptors");
  const std::array<VkDescriptorBufferInfo, 2> buffers = {
      {{table_.handle.get(), 0, kArgumentBytes}, {fault_.handle.get(), 0, sizeof(uint32_t)}}};
  for (uint32_t binding = 0; binding < buffers.size(); ++binding) {
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set,
                                     .dstBinding = binding,
                                     .descriptorCount = 1,
                                     .descriptorType = kinds[binding].type,
                                     .pBufferInfo = &buffers[binding]};
    api.vkUpdateDescriptorSets(context.device.get(), 1, &write, 0, nullptr);
  }

  recorded_ = context.record([&](VkCommandBuffer to) {
    for (const Command& command : commands_) {
      if (command.after_barrier) context.barrier(to);
      if (command.cleared) {
        api.vkCmdFillBuffer(to, command.cleared.get(), command.offset, command.bytes, 0);
        continue;
      }
      api.vkCmdBindPipeline(to, VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline);
      api.vkCmdBindDescriptorSets(to, VK_PIPELINE_BIND_POINT_COMPUTE, context.layout.get(), 0, 1, &set, 1,
                                  &command.arguments);
      api.vkCmdDispatch(to, command.grid[0], command.grid[1], command.grid[2]);
    }
  });
}

bool Recording::run(std::string_view table) {
  constexpr uint32_t kNoFault = 0;
  table.copy(table_.mapped, table.size());
  std::memcpy(fault_.mapped, &kNoFault, sizeof(kNoFault));
  context_.run(recorded_.get());
  return std::memcmp(fault_.mapped, &kNoFault, sizeof(kNoFault)) == 0;
}

}  // namespace warpsmith::vulkan
