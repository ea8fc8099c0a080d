#pragma once

#include "runtime/vulkan/dependencies.h"
#include "runtime/vulkan/pipeline.h"

namespace warpsmith::vulkan {

/// A dispatch, or the clearing of memory.
struct Command {
  bool after_barrier = false;
  VkPipeline pipeline = nullptr;
  std::array<uint32_t, 3> grid = {};
  uint32_t arguments = 0;  // their place in the table
  Owned<VkBuffer> cleared;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Command&) const = default;
};

/// Commands as they are gathered. A stream that is not null is one of these.
struct Batch {
  std::vector<Command> commands;
  std::string table;
  Dependencies dependencies;
};

/// Commands that are recorded once. Their arguments lie in a table, so they run again on other tensors.
class Recording {
 public:
  /// With `times_each`, no dispatch overlaps another, and each is timed.
  Recording(Context& context, std::vector<Command> commands, int64_t table_bytes, bool times_each = false);

  const std::vector<Command>& commands() const { return commands_; }
  /// A KernelFault if a kernel met an index that was out of range.
  void run(std::string_view table);
  /// Of the last run, or of each of its dispatches.
  std::vector<double> microseconds() const;

 private:
  VkDescriptorSet describe();
  void write(VkCommandBuffer to, VkDescriptorSet set, bool times_each) const;

  Context& context_;
  std::vector<Command> commands_;
  Buffer table_;
  Buffer fault_;
  Owned<VkDescriptorPool> pool_;
  uint32_t stamp_count_ = 2;
  Owned<VkQueryPool> stamps_;  // null if the queue has no clock
  Owned<VkCommandBuffer> recorded_;
};

}  // namespace warpsmith::vulkan
