#include "verify/sim/isa/bulk_copy.h"

#include <cstring>
#include <utility>

#include "verify/sim/isa/mbarrier.h"
#include "verify/sim/machine/findings.h"
#include "verify/sim/translate/translator.h"

namespace warpsmith::sim {

BulkCopy::BulkCopy(Warp& warp, const Op& op, int lane, std::optional<Place> barrier, Via via)
    : warp_(warp), op_(op), lane_(lane), via_(via), detector_(warp.detector()) {
  if (!barrier) return;
  barrier_ = &mbarrier_at(warp, op, lane_bit(lane), *barrier);
  barrier_block_ = barrier->region->block;
}

Actor BulkCopy::actor(Use use, const Place& place) {
  Via via = barrier_ ? via_ : use == Use::Read ? Via::BulkRead : Via::BulkWrite;
  Actor actor = barrier_ ? detector_->async_actor(warp_, op_, lane_, use, via, barrier_->agent, barrier_->epoch)
                         : detector_->async_actor(warp_, op_, lane_, use, via, detector_->agent_of(warp_, via),
                                                  warp_.bulk_copies.open);
  const Block* block = place.region->block;
  if (block && block != std::exchange(visited_, block))
    detector_->visit(actor, place, block == barrier_block_ ? barrier_ : nullptr);
  return actor;
}

void BulkCopy::read(const Place& from, uint64_t bytes) {
  if (detector_ && from.region->shadow) detector_->touch(actor(Use::Read, from), from, bytes);
}

void BulkCopy::write(const Place& to, const std::byte* data, uint64_t bytes, Type type) {
  if (!(op_.mode & kReduces)) {
    if (detector_) return detector_->touch(actor(Use::Write, to), to, bytes, data);
    std::memmove(to.host, data, bytes);
    return;
  }
  for (uint64_t done = 0; done < bytes; done += 16) {
    Place part{to.host + done, to.region};
    uint64_t count = std::min<uint64_t>(16, bytes - done);
    auto lock = lock_place(warp_, part);
    if (detector_) detector_->touch(actor(Use::Update, part), part, count);
    reduce_into(part, data + done, count, static_cast<Reduction>(op_.size), type);
  }
}

void BulkCopy::complete(uint64_t bytes) {
  warp_.cluster->progressed = true;
  if (barrier_) expect_bytes(warp_, op_, lane_, *barrier_, -static_cast<int64_t>(bytes));
}

std::vector<BulkTarget> bulk_targets(Warp& warp, const Op& op, int lane, const Place& data) {
  if (!(op.mode & kSignalsMbarrier)) return {{data, std::nullopt}};
  Place barrier = locate_shared(warp, op, lane, op.address[2], kMbarrierExtent);
  if (!data.region->block || (barrier.region->block != data.region->block && !(op.mode & kMulticasts))) {
    fault(warp, op, lane, Finding::Kind::IllegalInstruction,
          "a copy's mbarrier must be in the shared memory of the block that it writes to");
  }
  if (!(op.mode & kMulticasts)) return {{data, barrier}};

  std::vector<Block>& blocks = warp.cluster->blocks;
  Mask ranks = warp.rows[op.r[2]][lane] & 0xffff;
  if (ranks >> blocks.size() != 0) {
    fault(warp, op, lane, Finding::Kind::IllegalInstruction,
          "the multicast mask {:#x} names a block outside the cluster of {}", ranks, blocks.size());
  }
  std::vector<BulkTarget> targets;
  for (int rank : LanesOf{ranks}) targets.push_back({in_block(data, blocks[rank]), in_block(barrier, blocks[rank])});
  return targets;
}

void bind_completion(Translator& t, size_t index) {
  if (t.require({"bulk_group", "mbarrier::complete_tx::bytes"}) == 0) return;
  t.op.mode |= kSignalsMbarrier;
  t.op.address[2] = t.address(index, t.op.address[0].space);
  if (!t.take("multicast::cluster")) return;
  t.op.mode |= kMulticasts;
  t.op.r[2] = t.source(index + 1, Type::B16);
}

}  // namespace warpsmith::sim
