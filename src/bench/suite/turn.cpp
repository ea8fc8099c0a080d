#include "bench/suite/turn.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/support/error.h"
#include "runtime/device/gpu.h"
#include "verify/judge/graph_facts.h"

namespace warpsmith {
namespace {

constexpr int kSlots = 12;
constexpr double kLeastShare = 0.25;
constexpr int kRetryMicroseconds = 2000;

/// The descriptor of a locked file, or -1 if it is taken and `how` does not wait.
Descriptor locked(const std::string& path, int how) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  while (file < 0 || flock(file, how) != 0) {
    if (file >= 0 && errno == EWOULDBLOCK) return Descriptor();
    if (file < 0 || errno != EINTR) fail<Undecided>("can't take a turn at the GPU: {}: {}", path, std::strerror(errno));
  }
  return file;
}

}  // namespace

GpuTurn::GpuTurn(const std::string& folder, double share) {
  mkdir(folder.c_str(), 0700);
  const auto wanted = static_cast<size_t>(std::clamp<double>(std::ceil(share * kSlots), 1, kSlots));
  // Only the holder of this gathers slots, so no two wait for each other's.
  const Descriptor queue = locked(folder + "/queue", LOCK_EX);
  for (int slot = 0; held_.size() < wanted; slot = (slot + 1) % kSlots) {
    if (Descriptor file = locked(fmt::format("{}/{}", folder, slot), LOCK_EX | LOCK_NB); file >= 0)
      held_.push_back(std::move(file));
    if (slot + 1 == kSlots && held_.size() < wanted) usleep(kRetryMicroseconds);
  }
}

std::string turns_folder(const Device& gpu) {
  // Not in TMPDIR or the cache, which may differ between the processes of a machine or be shared between machines.
  return fmt::format("/tmp/warpsmith-{}-gpu-{}", geteuid(), dynamic_cast<const Gpu&>(gpu).bus_address());
}

double share_to_verify(const Graph& graph, int64_t memory_bytes) {
  // The reference holds a few unfused values in float64 at once; the products under a sum are never stored.
  int64_t largest = 0;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph[id].primitive == Primitive::Input || graph[id].primitive == Primitive::Reduce)
      largest = std::max(largest, product(graph.extents(id)));
  }
  const double needed = 4.0 * static_cast<double>(work_of(graph).bytes) + 3.0 * 8 * static_cast<double>(largest);
  return std::clamp(needed / static_cast<double>(memory_bytes), kLeastShare, 1.0);
}

}  // namespace warpsmith
