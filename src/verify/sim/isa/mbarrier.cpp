#include "verify/sim/isa/mbarrier.h"

#include <cstring>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/transfer.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr int64_t kMaxMbarrierCount = (1 << 20) - 1;
// The state is kept beside shared memory. This stands in its place, to show if anything overwrites it.
constexpr uint64_t kMbarrierMark = 0x7265697272616d21;

constexpr uint32_t kExpectsBytes = 1;
constexpr uint32_t kDrops = 2;
constexpr uint32_t kMustNotComplete = 4;
constexpr uint32_t kTracksCopies = 8;

uint32_t offset_in_block(const Place& place) { return place.host - place.region->block->shared; }

void complete_phase_if_done(Cluster& cluster, Mbarrier& barrier) {
  cluster.progressed = true;
  if (barrier.pending != 0 || barrier.bytes_pending != 0) return;
  if (cluster.detector) barrier.completed = barrier.arriving.with(Stamp{barrier.agent, kAllLanes, barrier.epoch});
  barrier.completed_from_afar = barrier.arriving_from_afar;
  ++barrier.phase;
  ++barrier.epoch;
  barrier.pending = barrier.expected;
}

/// Calls `use` for each run of lanes that name the same mbarrier.
template <class Use>
void for_each_mbarrier(Warp& warp, const Op& op, Mask lanes, Use use) {
  Places places;
  locate_lanes(warp, op, lanes, op.address[0], kMbarrierExtent, places);
  for (Mask same = 0; lanes != 0; lanes &= ~same) {
    same = lanes_at_first_place(places, lanes);
    const Place& place = places[first_lane(same)];
    use(mbarrier_at(warp, op, same, place), place, same);
  }
}

void run_init(Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{lanes}) {
    Place place = locate_shared(warp, op, lane, op.address[0], kMbarrierExtent);
    uint32_t count = warp.rows[op.r[1]][lane];
    if (count == 0 || count > kMaxMbarrierCount) {
      fault(warp, op, lane, Finding::Kind::BarrierMisuse, "an mbarrier expects from 1 to {} arrivals, not {}",
            kMaxMbarrierCount, count);
    }
    Mbarrier& barrier = place.region->block->mbarriers[offset_in_block(place)];
    barrier = {.expected = static_cast<int32_t>(count),
               .pending = static_cast<int32_t>(count),
               .valid = true,
               .epoch = barrier.epoch + 1,
               .observed_epoch = barrier.observed_epoch,
               .agent = barrier.agent,
               .initialised_at = &op};
    if (Detector* detector = warp.detector()) {
      detector->agent_in(barrier.agent);
      barrier.initialised = detector->now(warp, lane_bit(lane));
    }
    write_weak(warp, op, lane, place, &kMbarrierMark, sizeof kMbarrierMark);
  }
}

void arrive_one(Warp& warp, const Op& op, int lane, Mbarrier& barrier, const Place& place) {
  int64_t operand = warp.rows[op.r[1]][lane];
  int64_t count = op.mode & kExpectsBytes ? 1 : operand;
  if (op.mode & kExpectsBytes) barrier.bytes_pending += operand;
  if (count > barrier.pending) {
    fault(warp, op, lane, Finding::Kind::BarrierMisuse, "more arrivals than the {} that an mbarrier expects in a phase",
          barrier.expected);
  }
  Cluster& cluster = *warp.cluster;
  if (cluster.detector && count > 0 && barrier.phase > 0 && barrier.observed_epoch + 1 < barrier.epoch &&
      !cluster.grid.findings.repeats(Finding::Kind::BarrierMisuse, nullptr, op)) {
    flag(warp, op, lane,
         {.kind = Finding::Kind::BarrierMisuse,
          .message = fmt::format("an arrival in phase {} of an mbarrier, before any thread has seen phase {} end",
                                 barrier.phase, barrier.phase - 1),
          .address = address_text(*place.region, place.host),
          .advice = fmt::format("check that {} is the number of arrivals in a phase, and that each phase is waited for",
                                barrier.expected)});
  }
  uint32_t phase = barrier.phase;
  warp.write64(op.r[0], lane, phase | static_cast<uint64_t>(barrier.pending) << 32);
  if (op.mode & kDrops) barrier.expected -= static_cast<int32_t>(count);
  barrier.pending -= static_cast<int32_t>(count);
  expect_bytes(warp, op, lane, barrier, 0);
  if ((op.mode & kMustNotComplete) && barrier.phase != phase)
    fault(warp, op, lane, Finding::Kind::BarrierMisuse, "a .noComplete arrival completes the phase");
}

/// Between blocks, the arrival and the wait both need the cluster's scope. Libraries hand a stage back without it,
/// which works since nothing that they order is on its way to another multiprocessor.
void release_to_other_block(Detector& detector, Warp& warp, const Op& op, Mask lanes, Mbarrier& barrier) {
  const bool releasing = releases(op.order);
  const Clock near = releasing ? detector.release(warp, lanes) : detector.release_by_fence(warp, lanes, Scope::Block);
  const Clock far =
      releasing && op.scope >= Scope::Cluster ? near : detector.release_by_fence(warp, lanes, Scope::Cluster);
  barrier.arriving = barrier.arriving.with(near.for_shared_memory(warp.block->rank, true))
                         .with(far.for_shared_memory(std::nullopt, true));
  barrier.arriving_from_afar = barrier.arriving_from_afar.with(far);
}

void run_arrive(Warp& warp, const Op& op, Mask lanes) {
  for_each_mbarrier(warp, op, lanes, [&](Mbarrier& barrier, const Place& place, Mask same) {
    if (Detector* detector = warp.detector()) {
      if (place.region->block != warp.block)
        detector->visit(detector->actor(warp, op, first_lane(same), Use::Update), place, &barrier);
      if (op.mode & kTracksCopies) {
        barrier.arriving =
            barrier.arriving.with(Stamp{detector->agent_of(warp, Via::CopyGroup), same, warp.copies.open++});
      } else if (place.region->block != warp.block) {
        release_to_other_block(*detector, warp, op, same, barrier);
      } else {
        barrier.arriving = barrier.arriving.with(
            releases(op.order) ? detector->release(warp, same) : detector->release_by_fence(warp, same, Scope::Block));
      }
    }
    for (int lane : LanesOf{same}) arrive_one(warp, op, lane, barrier, place);
  });
}

/// A parity names the phase two before as well, so a thread must know that the one between is over.
void check_parity_is_unambiguous(Warp& warp, const Op& op, Mask lanes, const Mbarrier& barrier, const Place& place) {
  Cluster& cluster = *warp.cluster;
  const Stamp earlier{barrier.agent, kAllLanes, barrier.epoch - 2};
  for (const auto& group : cluster.detector->known(warp).groups()) {
    if (!(group.lanes & lanes) || group.clock.finished(earlier) ||
        group.clock.reached_in_shared(warp.block->rank, earlier) ||
        cluster.grid.findings.repeats(Finding::Kind::BarrierMisuse, nullptr, op)) {
      continue;
    }
    flag(warp, op, first_lane(group.lanes & lanes),
         {.kind = Finding::Kind::BarrierMisuse,
          .message = fmt::format("a wait for phase {} of an mbarrier would also pass before phase {} has ended",
                                 barrier.phase - 1, barrier.phase - 2),
          .address = address_text(*place.region, place.host),
          .advice = "wait for every phase, or synchronise with a thread that waited for the one before"});
  }
}

/// `op.mode` says that r[1] is a parity and not the state from an arrival.
void run_wait(Warp& warp, const Op& op, Mask lanes) {
  for_each_mbarrier(warp, op, lanes, [&](Mbarrier& barrier, const Place& place, Mask same) {
    if (place.region->block != warp.block)
      fault(warp, op, first_lane(same), Finding::Kind::BarrierMisuse, "a wait on another block's mbarrier");
    Mask done = 0;
    for (int lane : LanesOf{same}) {
      uint32_t differences = warp.rows[op.r[1]][lane] ^ barrier.phase;
      if (op.mode != 0 ? differences & 1 : differences) done |= lane_bit(lane);
      warp.rows[op.r[0]][lane] = predicate_of(done & lane_bit(lane));
    }
    if (done != same) {
      rest(warp, op, same & ~done);
      warp.polled_address = offset_in_block(place);
    }
    if (done == 0) return;
    warp.polling_at = done == same ? nullptr : warp.polling_at;
    if (barrier.phase > 0) barrier.observed_epoch = barrier.epoch - 1;
    if (Detector* detector = warp.detector()) {
      if (op.mode != 0 && acquires(op.order) && barrier.phase >= 2)
        check_parity_is_unambiguous(warp, op, done, barrier, place);
      acquires(op.order) ? detector->acquire(warp, done, barrier.completed)
                         : detector->observe(warp, done, Scope::Block, barrier.completed);
      if (op.scope >= Scope::Cluster && acquires(op.order)) detector->acquire(warp, done, barrier.completed_from_afar);
      detector->observe(warp, done, Scope::Cluster, barrier.completed_from_afar);
    }
  });
}

void bind_mbarrier(Translator& t, size_t index, Order order) {
  t.ordering(order, Scope::Block);
  t.type({Type::B64});
  t.op.address[0] = t.address(index, t.space());
}

void translate_init(Translator& t) {
  bind_mbarrier(t, 0, Order::Weak);
  t.op.r[1] = t.source(1, Type::U32);
  t.emit(run_init);
}

void translate_invalidate(Translator& t) {
  bind_mbarrier(t, 0, Order::Weak);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for_each_mbarrier(warp, op, lanes, [](Mbarrier& barrier, const Place&, Mask) { barrier.valid = false; });
  });
}

template <int kSign>
void translate_bytes(Translator& t) {
  bind_mbarrier(t, 0, Order::Relaxed);
  t.op.r[1] = t.source(1, Type::U32);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for_each_mbarrier(warp, op, lanes, [&](Mbarrier& barrier, const Place&, Mask same) {
      for (int lane : LanesOf{same}) expect_bytes(warp, op, lane, barrier, kSign * int64_t{warp.rows[op.r[1]][lane]});
    });
  });
}

template <uint32_t kMode>
void translate_arrive(Translator& t) {
  t.op.mode = kMode | (t.take("expect_tx") ? kExpectsBytes : 0) | (t.take("noComplete") ? kMustNotComplete : 0);
  bind_mbarrier(t, 1, Order::Release);
  t.op.r[0] = t.result(0, Type::B64);
  t.op.r[1] = t.operand_count() > 2 || (t.op.mode & kExpectsBytes) ? t.source(2, Type::U32) : t.constant(1);
  t.emit(run_arrive);
}

void translate_arrive_after_copies(Translator& t) {
  t.op.mode = kTracksCopies;
  t.op.r = {kSink, t.constant(t.take("noinc") ? 1 : 0)};
  bind_mbarrier(t, 0, Order::Relaxed);
  t.emit(run_arrive);
}

void translate_wait(Translator& t) {
  t.op.mode = t.take("parity");
  bind_mbarrier(t, 1, Order::Acquire);
  t.op.r = {t.result(0, Type::Pred), t.source(2, t.op.mode != 0 ? Type::U32 : Type::B64)};
  if (t.operand_count() > 3) t.source(3, Type::U32);
  t.emit(run_wait);
}

void translate_pending_count(Translator& t) {
  t.bind(Type::U32, {t.type({Type::B64})});
  ++t.op.r[1];
  t.emit(copy_row);
}

}  // namespace

Mbarrier& mbarrier_at(Warp& warp, const Op& op, Mask lanes, const Place& place) {
  Finding finding{.kind = Finding::Kind::BarrierMisuse, .message = "an mbarrier must be in shared memory"};
  if (Block* block = place.region->block) {
    auto found = block->mbarriers.find(offset_in_block(place));
    if (found == block->mbarriers.end() || !found->second.valid) {
      finding.message = "an mbarrier is used that is not initialised";
      finding.advice = fmt::format("put mbarrier.init and {} before its first use",
                                   block == warp.block ? "__syncthreads()" : "a cluster barrier");
    } else if (std::memcmp(place.host, &kMbarrierMark, sizeof kMbarrierMark) != 0) {
      finding.message = "an mbarrier has been overwritten with data";
    } else {
      if (Detector* detector = warp.detector()) detector->check_initialised(warp, op, lanes, place, found->second);
      return found->second;
    }
    finding.address = address_text(*place.region, place.host);
  }
  fault(warp, op, first_lane(lanes), std::move(finding));
}

void expect_bytes(Warp& warp, const Op& op, int lane, Mbarrier& barrier, int64_t bytes) {
  barrier.bytes_pending += bytes;
  if (std::abs(barrier.bytes_pending) > kMaxMbarrierCount) {
    fault(warp, op, lane, Finding::Kind::BarrierMisuse, "an mbarrier's byte count reaches {}, and its limit is {}",
          barrier.bytes_pending, kMaxMbarrierCount);
  }
  complete_phase_if_done(*warp.cluster, barrier);
}

InstructionTable mbarrier_instructions() {
  return {
      {"mbarrier.init", translate_init},
      {"mbarrier.inval", translate_invalidate},
      {"mbarrier.expect_tx", translate_bytes<1>},
      {"mbarrier.complete_tx", translate_bytes<-1>},
      {"mbarrier.arrive", translate_arrive<0>},
      {"mbarrier.arrive_drop", translate_arrive<kDrops>},
      {"mbarrier.test_wait", translate_wait},
      {"mbarrier.try_wait", translate_wait},
      {"mbarrier.pending_count", translate_pending_count},
      {"cp.async.mbarrier.arrive", translate_arrive_after_copies},
  };
}

}  // namespace warpsmith::sim
