// Barriers of a warp, a block and a cluster, and fences.
#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

enum BarrierMode : uint32_t { kSync, kArriveOnly, kReduce };

void try_to_complete(Block& block, NamedBarrier& barrier, Detector* detector) {
  bool whole_block = barrier.threads == block.warps.size() * kLanes;
  auto is_awaited = [&](const Warp* warp) { return warp->live != 0 && !(barrier.arrived & lane_bit(warp->index)); };
  bool complete = whole_block ? std::none_of(block.warps.begin(), block.warps.end(), is_awaited)
                              : static_cast<uint32_t>(std::popcount(barrier.arrived)) * kLanes == barrier.threads;
  if (barrier.arrived == 0 || !complete) return;
  if (whole_block) barrier.clock = barrier.clock.with(block.exited);
  for (int index : LanesOf{barrier.waiting}) {
    Warp& warp = *block.warps[index];
    warp.blocked_at = nullptr;
    warp.barrier_votes = barrier.votes;
    warp.barrier_voters = barrier.voters;
    if (detector) detector->acquire(warp, kAllLanes, barrier.clock);
  }
  barrier = {};
}

void check_arrival(Warp& warp, const Op& op, int lane, uint32_t id, uint32_t threads, const NamedBarrier& barrier) {
  Finding finding{.kind = Finding::Kind::BarrierMisuse};
  const Program& program = warp.cluster->program;
  bool stops = true;
  if (barrier.threads != threads) {
    finding.message = fmt::format("barrier {} is given both {} and {} threads", id, barrier.threads, threads);
  } else if (barrier.arrived & lane_bit(warp.index)) {
    finding.message = fmt::format("a warp arrives at barrier {} twice before it completes", id);
  } else if (op.size != 0 && barrier.first->size != 0 &&
             program.info_of(op).instruction != program.info_of(*barrier.first).instruction) {
    finding.message = "the warps of a block meet at different barriers, where all must reach the same one";
    finding.advice = "make the condition around __syncthreads() the same for the whole block";
    stops = false;
  } else {
    return;
  }
  finding.accesses = {access_of(*warp.block->warps[barrier.first_warp], 0, *barrier.first, "arrives first")};
  flag(warp, op, lane, std::move(finding));
  if (stops) throw Stop{};
}

/// r[2] is the barrier, r[3] the threads or 0, r[4] a vote. `op.size` says that the whole block must be at this Op.
void run_block_barrier(Warp& warp, const Op& op, Mask lanes) {
  Block& block = *warp.block;
  int lane = first_lane(lanes);
  uint32_t id = warp.rows[op.r[2]][lane];
  uint32_t threads = warp.rows[op.r[3]][lane];
  uint32_t all_threads = block.warps.size() * kLanes;
  if (threads == 0) threads = all_threads;
  if (id >= block.barriers.size() || threads % kLanes != 0 || threads > all_threads) {
    fault(warp, op, lane, Finding::Kind::BarrierMisuse,
          "barrier {} for {} threads: there are barriers 0 to 15, for a multiple of 32 threads up to {}", id, threads,
          all_threads);
  }
  NamedBarrier& barrier = block.barriers[id];
  if (barrier.arrived == 0) {
    barrier = {.threads = threads, .first = &op, .first_warp = warp.index};
  } else {
    check_arrival(warp, op, lane, id, threads, barrier);
  }
  barrier.arrived |= lane_bit(warp.index);
  if (op.mode == kReduce) {
    barrier.votes += std::popcount(true_lanes(warp.rows[op.r[4]]) & lanes);
    barrier.voters += std::popcount(lanes);
  }
  Detector* detector = warp.detector();
  if (detector) barrier.clock = barrier.clock.with(detector->release(warp, kAllLanes));
  if (op.mode != kArriveOnly) {
    barrier.waiting |= lane_bit(warp.index);
    warp.block_at(op);
  }
  try_to_complete(block, barrier, detector);
}

void read_barrier_votes(Warp& warp, const Op& op, Mask lanes) {
  uint32_t votes = warp.barrier_votes;
  uint32_t answers[] = {votes, predicate_of(votes == warp.barrier_voters), predicate_of(votes != 0)};
  for (int lane : LanesOf{lanes}) warp.rows[op.r[0]][lane] = answers[op.mode];
}

void translate_block_barrier(Translator& t, bool aligned) {
  t.take("cta");
  aligned |= t.take("aligned");
  t.op.mode = t.require({"sync", "arrive", "red"});
  t.info.family = "bar";
  bool reduces = t.op.mode == kReduce;
  size_t next = reduces ? 1 : 0;
  t.op.flow = aligned ? Flow::Aligned : Flow::JoinWarp;
  t.op.r = {kSink, kSink, t.source(next++, Type::U32)};
  bool counts = t.op.mode == kArriveOnly || t.operand_count() > next + (reduces ? 1 : 0);
  if (counts) t.op.r[3] = t.source(next++, Type::U32);
  if (reduces) t.op.r[4] = t.source(next, Type::Pred);
  t.op.size = aligned && !counts;
  t.emit(run_block_barrier);
  if (!reduces) return;
  t.op.mode = t.require({"popc", "and", "or"});
  t.bind(t.type({t.op.mode == 0 ? Type::U32 : Type::Pred}), {});
  t.emit(read_barrier_votes);
}

void translate_warp_barrier(Translator& t) {
  t.op.flow = Flow::JoinMembers;
  t.op.r = {kSink, kSink, kZero, kZero, kZero, t.source(0, Type::B32)};
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    Detector* detector = warp.detector();
    for (Mask rest = lanes; detector && rest != 0;) {
      Mask members = warp.rows[op.r[5]][first_lane(rest)] & rest;
      detector->synchronise(warp, members);
      rest &= ~members;
    }
  });
}

void pass_cluster_barrier(Warp& warp) {
  warp.blocked_at = nullptr;
  warp.block->cluster_waits = ++warp.cluster_waits;
  if (Detector* detector = warp.detector()) detector->acquire(warp, kAllLanes, warp.cluster->barrier_completed);
}

void wait_at_cluster_barrier(Warp& warp, const Op& op, Mask lanes) {
  if (warp.cluster_waits == warp.cluster_arrivals) {
    fault(warp, op, first_lane(lanes), Finding::Kind::BarrierMisuse,
          "a warp waits at the cluster barrier without having arrived");
  }
  warp.cluster->barrier_generation > warp.cluster_waits ? pass_cluster_barrier(warp) : warp.block_at(op);
}

void try_to_complete(Cluster& cluster) {
  auto has_arrived = [&](const Warp& warp) { return warp.cluster_arrivals > cluster.barrier_generation; };
  if (std::none_of(cluster.warps.begin(), cluster.warps.end(), has_arrived)) return;
  for (const Warp& warp : cluster.warps) {
    if (warp.live != 0 && !has_arrived(warp)) return;
  }
  ++cluster.barrier_generation;
  cluster.barrier_completed = std::exchange(cluster.barrier_arriving, {});
  for (const Block& block : cluster.blocks) cluster.barrier_completed = cluster.barrier_completed.with(block.exited);
  for (Warp& warp : cluster.warps) {
    if (warp.blocked_at && warp.blocked_at->run == wait_at_cluster_barrier) pass_cluster_barrier(warp);
  }
}

void arrive_at_cluster_barrier(Warp& warp, const Op& op, Mask lanes) {
  Cluster& cluster = *warp.cluster;
  if (warp.cluster_arrivals++ > warp.cluster_waits) {
    fault(warp, op, first_lane(lanes), Finding::Kind::BarrierMisuse,
          "a warp arrives at the cluster barrier twice without waiting");
  }
  if (Detector* detector = cluster.detector.get()) {
    cluster.barrier_arriving =
        cluster.barrier_arriving.with(op.mode == 0 ? detector->release(warp, kAllLanes)
                                                   : detector->release_by_fence(warp, kAllLanes, Scope::Cluster));
  }
  try_to_complete(cluster);
}

void translate_cluster_barrier(Translator& t) {
  bool waits = t.require({"arrive", "wait"}) == 1;
  t.op.mode = t.pick({"relaxed", "release", "acquire"}) == 0;
  t.op.flow = t.take("aligned") ? Flow::Aligned : Flow::JoinWarp;
  t.op.r = {kSink, kSink};
  t.emit(waits ? wait_at_cluster_barrier : arrive_at_cluster_barrier);
}

void run_restricted_fence(Warp& warp, const Op& op, Mask lanes) {
  if (Detector* detector = warp.detector()) detector->restricted_fence(warp, lanes, static_cast<Restriction>(op.mode));
}

void translate_fence(Translator& t) {
  if (int limit = t.pick({"mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
      limit >= 0) {
    t.op.mode = limit;
    t.require({static_cast<Restriction>(limit) == Restriction::AcquireShared ? "acquire" : "release"});
    t.require({"cluster"});
    return t.emit(run_restricted_fence);
  }
  t.op.mode = t.take("sc") || t.info.family == "membar";
  t.take("gl");
  t.ordering(Order::AcquireRelease, Scope::Grid);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    if (Detector* detector = warp.detector()) detector->fence(warp, lanes, op.order, op.scope, op.mode != 0);
  });
}

void translate_tensor_map_fence(Translator& t) {
  t.ordering(Order::Release, Scope::Grid);
  t.ignore_rest();
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    if (Detector* detector = warp.detector()) detector->tensor_map_fence(warp, lanes, op.order);
  });
}

/// `op.mode` is 0 for every state space, and then counts global memory, the block's shared memory and the cluster's.
void translate_proxy_fence(Translator& t) {
  int kind = t.require({"async", "async::generic", "alias", "tensormap::generic"});
  if (kind == 2) return t.emit(do_nothing);  // no two addresses here are aliases
  if (kind == 3) return translate_tensor_map_fence(t);
  if (kind == 0) {
    t.op.mode = 1 + t.pick({"global", "shared::cta", "shared::cluster"});
    if (t.op.mode == 0 && t.take("shared")) t.op.mode = 2;
  } else {
    t.op.mode = 2 + t.require({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
    t.ordering(Order::Release, Scope::Cluster);
  }
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    if (Detector* detector = warp.detector())
      detector->proxy_fence(warp, lanes, {op.mode <= 1, op.mode != 1, op.mode == 0 || op.mode == 3});
  });
}

}  // namespace

void leave_barriers(Warp& warp) {
  for (NamedBarrier& barrier : warp.block->barriers) {
    if (barrier.arrived != 0) try_to_complete(*warp.block, barrier, warp.detector());
  }
  try_to_complete(*warp.cluster);
}

InstructionTable barrier_instructions() {
  return {
      {"bar", [](Translator& t) { translate_block_barrier(t, true); }},
      {"barrier", [](Translator& t) { translate_block_barrier(t, false); }},
      {"bar.warp.sync", translate_warp_barrier},
      {"barrier.cluster", translate_cluster_barrier},
      {"fence", translate_fence},
      {"membar", translate_fence},
      {"fence.proxy", translate_proxy_fence},
      {"membar.proxy", translate_proxy_fence},
  };
}

}  // namespace warpsmith::sim
