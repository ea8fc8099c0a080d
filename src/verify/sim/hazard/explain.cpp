// Words for a pair of accesses that nothing orders.
#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

std::string action_of(const Record& record) {
  std::string_view verb = record.use == Use::Read ? "read" : record.use == Use::Write ? "write" : "update";
  if (record.via != Via::Thread) return fmt::format("starts an asynchronous {}", verb);
  return fmt::format("{}s{}", verb, record.use == Use::Update ? " atomically" : "");
}

std::string_view wait_for(Via via) {
  switch (via) {
    case Via::CopyGroup:
      return "cp.async.wait_group for the copy's group";
    case Via::BulkRead:
      return "cp.async.bulk.wait_group.read for the copy's group";
    case Via::BulkWrite:
      return "cp.async.bulk.wait_group, without .read, for the copy's group";
    case Via::Wgmma:
      return "wgmma.wait_group for the wgmma's group";
    default:
      return "a wait on the mbarrier phase that counts the copy's bytes";
  }
}

std::string_view barrier_between(const Record& earlier, const Record& later, int warps_per_block) {
  if (earlier.cluster != later.cluster) {
    return "a release (or __threadfence() and an atomic) in one block, and an acquire (or an atomic and "
           "__threadfence()) in the other, at .gpu scope";
  }
  if (earlier.warp / warps_per_block != later.warp / warps_per_block) return "a cluster barrier or an mbarrier";
  return earlier.warp == later.warp ? "__syncwarp() or a barrier" : "__syncthreads(), a named barrier or an mbarrier";
}

}  // namespace

void Detector::report_conflict(Finding::Kind kind, const Actor& actor, const Record& earlier, Mask lanes,
                               const Place& place) {
  if (kind == Finding::Kind::Race && (earlier.via != Via::Thread || actor.record.via != Via::Thread))
    kind = Finding::Kind::AsyncHazard;
  Findings& findings = cluster_.grid.findings;
  const Op& earlier_op = cluster_.program.ops[earlier.op];
  if (!findings.repeats(kind, &earlier_op, actor.op))
    findings.add(&earlier_op, actor.op, conflict_finding(kind, actor, earlier, lanes, place));
}

Finding Detector::conflict_finding(Finding::Kind kind, const Actor& actor, const Record& earlier, Mask lanes,
                                   const Place& place) {
  const Record& later = actor.record;
  bool asynchronous = earlier.via != Via::Thread || later.via != Via::Thread;
  Grid& grid = cluster_.grid;
  const Op& earlier_op = grid.program.ops[earlier.op];
  int earlier_lane = first_lane(lanes);
  Mask other_lanes = later.lanes & ~lane_bit(earlier_lane);
  int later_lane = first_lane(other_lanes != 0 ? other_lanes : later.lanes);
  Finding finding{.kind = kind, .address = address_text(*place.region, place.host)};
  finding.accesses = {access_of(grid, earlier.cluster, earlier.warp, earlier_lane, earlier_op, action_of(earlier)),
                      access_of(actor.warp, later_lane, actor.op, action_of(later))};
  std::string_view barrier = barrier_between(earlier, later, grid.warps_per_block);
  if (kind == Finding::Kind::MissingProxyFence && actor.op.read_only_cache) {
    finding.message = "the read-only cache may not see a write of the same launch";
    finding.advice = "read it without ld.global.nc, __ldg or const __restrict__";
  } else if (kind == Finding::Kind::MissingProxyFence && actor.reads_tensor_map) {
    finding.message = "a TMA copy may not see an earlier write to its tensor map";
    finding.advice = "put fence.proxy.tensormap::generic.release after the write, and .acquire before the copy";
  } else if (kind == Finding::Kind::MissingProxyFence) {
    finding.message = "an asynchronous operation may not see an earlier write";
    finding.advice =
        "put fence.proxy.async for that state space after the write, before the barrier that leads to the operation";
  } else if (earlier.via != Via::Thread) {
    finding.message = "memory is used while an asynchronous operation may still own it";
    finding.advice =
        fmt::format("put {} between them; if another thread waits, follow it with {}", wait_for(earlier.via), barrier);
  } else {
    finding.message = fmt::format("nothing orders a {} and a {} by different threads",
                                  earlier.writes() ? "write" : "read", later.writes() ? "write" : "read");
    finding.advice = earlier.strong && later.strong && earlier.warp != later.warp
                         ? "give both operations a scope that includes the other thread"
                         : fmt::format("put {} between them", barrier);
    if (asynchronous)
      finding.advice += fmt::format("; if the operation is meant to come first, {}", wait_for(later.via));
  }
  return finding;
}

void Detector::check_initialised(Warp& warp, const Op& op, Mask lanes, const Place& place, const Mbarrier& barrier) {
  const Stamp& init = barrier.initialised;
  if (init.agent == warp.id) lanes &= ~init.lanes;
  for (const auto& group : known(warp).groups()) {
    const Clock& clock = group.clock;
    if (!(group.lanes & lanes) || clock.reached_in_shared(place.region->block->rank, init) ||
        (clock.narrow && clock.narrow->inits.reached(init))) {
      continue;
    }
    Record earlier{.cluster = cluster_.number,
                   .op = cluster_.program.index_of(*barrier.initialised_at),
                   .warp = init.agent,
                   .use = Use::Write};
    report_conflict(Finding::Kind::Race, actor(warp, op, first_lane(group.lanes & lanes), Use::Update), earlier,
                    init.lanes, place);
  }
}

}  // namespace warpsmith::sim
