// A block's shared memory exists only from its start to its exit.
#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {

void Detector::visit(const Actor& actor, const Place& place, const Mbarrier* barrier) {
  Warp& warp = actor.warp;
  const Block& owner = *place.region->block;
  const Record& record = actor.record;
  // An mbarrier's initialisation is checked on its own, and shows that its block has started.
  if (&owner != warp.block && warp.block->cluster_waits == 0 && !barrier &&
      !cluster_.grid.findings.repeats(Finding::Kind::Race, nullptr, actor.op)) {
    flag(warp, actor.op, first_lane(record.lanes),
         {.kind = Finding::Kind::Race,
          .message = fmt::format("the shared memory of block {} of the cluster is used, and it may not have started",
                                 owner.rank),
          .address = address_text(*place.region, place.host),
          .advice = "put a cluster barrier before the first access to another block"});
  }
  Visit& last = visits_[{owner.rank, warp.id, record.op, barrier ? barrier->agent : 0}];
  Mask together = last.record.time == record.time ? last.record.lanes : 0;
  last = {record, place, warp.cluster_arrivals, barrier, barrier ? barrier->epoch : 0};
  last.record.lanes |= together;
}

void Detector::finish() {
  Grid& grid = cluster_.grid;
  for (const auto& [key, visit] : visits_) {
    const Block& owner = *visit.place.region->block;
    const Record& record = visit.record;
    Mask unordered = record.lanes & ~(owner.exited.finished(record.stamp()) |
                                      owner.exited.reached_in_shared(owner.rank, record.stamp()));
    if (unordered == 0 || (visit.barrier && visit.barrier->observed_epoch >= visit.epoch)) continue;
    // Even a relaxed cluster barrier keeps the block alive until the visitor has arrived.
    bool by_thread = record.via == Via::Thread;
    if (by_thread && owner.cluster_waits > visit.cluster_arrivals) continue;

    const Op& op = grid.program.ops[record.op];
    Finding finding{
        .kind = by_thread ? Finding::Kind::Race : Finding::Kind::AsyncHazard,
        .message = fmt::format("block {} of the cluster may exit while its shared memory is in use", owner.rank),
        .address = address_text(*visit.place.region, visit.place.host),
        .advice =
            by_thread ? "end the kernel with a cluster barrier" : "wait for the operation before the block exits"};
    finding.accesses = {access_of(grid, record.cluster, record.warp, first_lane(unordered), op, "uses it")};
    grid.findings.add(&op, op, std::move(finding));
  }
}

}  // namespace warpsmith::sim
