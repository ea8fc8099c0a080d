#pragma once

#include "runtime/vulkan/context.h"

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

/// Commands that are recorded once. Their arguments lie in a table, so they run again on other tensors.
class Recording {
 public:
  /// The most that one dispatch reads of the table.
  static constexpr int64_t kArgumentBytes = 4096;

  Recording(Context& context, std::vector<Command> commands, int64_t table_bytes);

  const std::vector<Command>& commands() const { return commands_; }
  /// False if a kernel met an index that was out of range.
  bool run(std::string_view table);

 private:
  Context& context_;
  std::vector<Command> commands_;
  Buffer table_;
  Buffer fault_;
  Owned<VkDescriptorPool> pool_;
  Owned<VkCommandBuffer> recorded_;
};

}  // namespace warpsmith::vulkan
