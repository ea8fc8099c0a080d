#include "runtime/vulkan/recording.h"

#include <array>
#include <cstring>

#include "runtime/device/device.h"

namespace warpsmith::vulkan {

Recording::Recording(Context& context, std::vector<Command> commands, int64_t table_bytes, bool times_each)
    : context_(context),
      commands_(std::move(commands)),
      table_(context.allocate(table_bytes + Pipeline::kArgumentBytes, Buffer::Kind::Mapped)),
      fault_(context.allocate(sizeof(uint32_t), Buffer::Kind::Mapped)) {
  if (times_each) stamp_count_ = 1 + std::ranges::count(commands_, nullptr, &Command::cleared);
  if (context.adapter.timestamp_bits > 0) {
    stamps_ = context.create(context.api.vkCreateQueryPool, context.api.vkDestroyQueryPool,
                             VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                                   .queryCount = stamp_count_},
                             "make timestamps");
  }
  VkDescriptorSet set = describe();
  recorded_ = context.record([&](VkCommandBuffer to) { write(to, set, times_each); });
}

VkDescriptorSet Recording::describe() {
  const Loader& api = context_.api;
  const std::array<VkDescriptorPoolSize, 2> kinds = {
      {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1}, {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1}}};
  pool_ = context_.create(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool,
                          VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                     .maxSets = 1,
                                                     .poolSizeCount = kinds.size(),
                                                     .pPoolSizes = kinds.data()},
                          "make descriptors");
  VkDescriptorSetLayout layout = context_.bindings.get();
  const VkDescriptorSetAllocateInfo one{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, pool_.get(), 1,
                                        &layout};
  VkDescriptorSet set = nullptr;
  check(api.vkAllocateDescriptorSets(context_.device.get(), &one, &set), "make descriptors");
  const std::array<VkDescriptorBufferInfo, 2> buffers = {
      {{table_.handle.get(), 0, Pipeline::kArgumentBytes}, {fault_.handle.get(), 0, sizeof(uint32_t)}}};
  for (uint32_t binding = 0; binding < buffers.size(); ++binding) {
    const VkWriteDescriptorSet entry{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set,
                                     .dstBinding = binding,
                                     .descriptorCount = 1,
                                     .descriptorType = kinds[binding].type,
                                     .pBufferInfo = &buffers[binding]};
    api.vkUpdateDescriptorSets(context_.device.get(), 1, &entry, 0, nullptr);
  }
  return set;
}

void Recording::write(VkCommandBuffer to, VkDescriptorSet set, bool times_each) const {
  const Loader& api = context_.api;
  uint32_t stamped = 0;
  const auto stamp = [&] {
    if (stamps_) api.vkCmdWriteTimestamp(to, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps_.get(), stamped++);
  };
  if (stamps_) api.vkCmdResetQueryPool(to, stamps_.get(), 0, stamp_count_);
  stamp();
  for (const Command& command : commands_) {
    if (command.after_barrier || times_each) context_.barrier(to);
    if (command.cleared) {
      api.vkCmdFillBuffer(to, command.cleared.get(), command.offset, command.bytes, 0);
      continue;
    }
    api.vkCmdBindPipeline(to, VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline);
    api.vkCmdBindDescriptorSets(to, VK_PIPELINE_BIND_POINT_COMPUTE, context_.layout.get(), 0, 1, &set, 1,
                                &command.arguments);
    api.vkCmdDispatch(to, command.grid[0], command.grid[1], command.grid[2]);
    if (times_each) stamp();
  }
  if (!times_each) stamp();
}

void Recording::run(std::string_view table) {
  constexpr uint32_t kNoFault = 0;
  table.copy(table_.mapped, table.size());
  std::memcpy(fault_.mapped, &kNoFault, sizeof(kNoFault));
  context_.run(recorded_.get());
  if (std::memcmp(fault_.mapped, &kNoFault, sizeof(kNoFault)) != 0)
    fail<KernelFault>("an index that a kernel read is out of range");
  if (context_.timed_microseconds) *context_.timed_microseconds += microseconds()[0];
}

std::vector<double> Recording::microseconds() const {
  const Adapter& adapter = context_.adapter;
  if (!stamps_) fail<Undecided>("the Vulkan device {} has no timestamps", adapter.name());
  std::vector<uint64_t> ticks(stamp_count_);
  check(context_.api.vkGetQueryPoolResults(context_.device.get(), stamps_.get(), 0, stamp_count_, 8 * ticks.size(),
                                           ticks.data(), 8, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read timestamps");
  std::vector<double> times;
  for (size_t n = 1; n < ticks.size(); ++n) {
    const uint64_t passed = (ticks[n] - ticks[n - 1]) & (UINT64_MAX >> (64 - adapter.timestamp_bits));
    times.push_back(1e-3 * adapter.properties.limits.timestampPeriod * static_cast<double>(passed));
  }
  return times;
}

}  // namespace warpsmith::vulkan
