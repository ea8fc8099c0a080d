#pragma once

#include <optional>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/transfer.h"

namespace warpsmith::sim {

/// The bits of `op.mode` in a bulk or TMA copy. `op.size` is the Reduction, and r[2] the multicast mask.
constexpr uint32_t kSignalsMbarrier = 1;  // the one at address[2]
constexpr uint32_t kMulticasts = 2;
constexpr uint32_t kReduces = 4;

/// One thread's asynchronous copy to one destination. It moves the data at once, and records who may rely on that when.
class BulkCopy {
 public:
  /// `barrier` is the place of the mbarrier that counts the bytes; with none the copy joins the open bulk group.
  BulkCopy(Warp& warp, const Op& op, int lane, std::optional<Place> barrier, Via via = Via::Mbarrier);

  void read(const Place& from, uint64_t bytes);
  void write(const Place& to, const std::byte* data, uint64_t bytes, Type type);
  void complete(uint64_t bytes);

 private:
  Actor actor(Use use, const Place& place);

  Warp& warp_;
  const Op& op_;
  int lane_;
  Via via_;
  Detector* detector_;
  Mbarrier* barrier_ = nullptr;
  const Block* barrier_block_ = nullptr;
  const Block* visited_ = nullptr;
};

struct BulkTarget {
  Place data;
  std::optional<Place> barrier;
};

/// Where a copy to `data` goes: there, or to the same place in each block of its multicast mask.
std::vector<BulkTarget> bulk_targets(Warp& warp, const Op& op, int lane, const Place& data);

/// Takes the completion mechanism, and from operand `index` on the mbarrier and the multicast mask.
void bind_completion(Translator& translator, size_t index);

}  // namespace warpsmith::sim
