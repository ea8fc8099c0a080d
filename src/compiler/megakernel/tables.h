#pragma once

#include "compiler/megakernel/footprints.h"

namespace warpsmith::megakernel {

/// The numbers that the persistent kernel walks, in the form that device/tasks.cuh reads, and their place in shared
/// memory: after the tasks' own come the buffers' addresses, the launches' arguments, and one queue.
struct Tables {
  Tables(const Chain& chain, const Schedule& schedule, const Footprints& footprints);

  std::vector<int> buffers;  // those of the schedule that the kernel takes
  std::vector<uint32_t> arguments;
  std::vector<uint32_t> queues;
  std::vector<uint32_t> starts;  // of each queue, and then the end of the last

  int64_t buffers_at = 0;
  int64_t arguments_at = 0;
  int64_t queue_at = 0;
  int64_t shared_bytes = 0;
};

}  // namespace warpsmith::megakernel
