// Fences that order only some accesses: those of one kind, of one state space, or between two proxies.
#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {

template <class Change>
void Detector::change_clocks(Warp& warp, Mask lanes, Change change) {
  pool_copies(warp, lanes);
  WarpState& state = warps_[warp.id];
  const Stamp own{warp.id, lanes, state.time++};
  for (auto [members, clock] : std::vector(state.known.groups())) {
    if (!(members & lanes)) continue;
    change(clock, clock.seen.with(own));
    state.known.set(members & lanes, clock);
  }
}

void Detector::restricted_fence(Warp& warp, Mask lanes, Restriction restriction) {
  pool_copies(warp, lanes);
  WarpState& state = warps_[warp.id];
  for (int level = 0; level <= static_cast<int>(Scope::Cluster); ++level) {
    if (restriction == Restriction::AcquireShared) {
      for (const auto& group : state.observed[level].groups())
        state.known.join(group.lanes & lanes, group.clock.for_shared_memory(std::nullopt, false));
      continue;
    }
    const Stamp own{warp.id, lanes, state.time};
    const Clock passed = restriction == Restriction::MbarrierInit
                             ? Clock{}.with(Narrow{.inits = History{}.with(own)})
                             : state.known.joined(lanes).with(own).for_shared_memory(warp.block->rank, false);
    state.released[level].join(lanes, passed);
    state.has_fenced = true;
  }
  ++state.time;
}

void Detector::proxy_fence(Warp& warp, Mask lanes, ProxySpaces spaces) {
  change_clocks(warp, lanes, [&](Clock& clock, History past) {
    if (spaces.global) clock.fenced_global = clock.fenced_global.with(past);
    if (!spaces.own_shared) return;
    if (clock.narrow) past = past.with(clock.narrow->shared).with(clock.narrow->shared_in[warp.block->rank]);
    clock.fenced = clock.fenced.with(past);
    if (!has_remote_writes_) return;
    Narrow more;
    for (const Block& block : cluster_.blocks) {
      if (spaces.other_shared || &block == warp.block) more.fenced_in.set(block.rank, past);
    }
    clock = clock.with(more);
  });
}

void Detector::tensor_map_fence(Warp& warp, Mask lanes, Order order) {
  change_clocks(warp, lanes, [&](Clock& clock, const History& past) {
    if (releases(order)) clock = clock.with(Narrow{.maps_released = past});
    if (acquires(order) && clock.narrow) clock = clock.with(Narrow{.maps_acquired = clock.narrow->maps_released});
  });
}

void Detector::await_previous_launch(Warp& warp, Mask lanes) {
  if (!cluster_.grid.is_dependent) return;
  warps_[warp.id].past_wait |= lanes;
  acquire(warp, lanes, Clock{}.with(Stamp{agent_in(previous_launch_), kAllLanes, 1}));
}

void Detector::check_awaited(Warp& warp, const Op& op, Mask lanes, const Place& place) {
  WarpState& state = warps_[warp.id];
  for (const auto& group : state.known.groups()) {
    const Mask early = group.lanes & lanes & ~state.past_wait;
    if (early == 0) continue;
    if (previous_launch_ != 0 && group.clock.seen.reached({previous_launch_, kAllLanes, 1})) {
      state.past_wait |= group.lanes;
    } else if (!cluster_.grid.findings.repeats(Finding::Kind::Race, nullptr, op)) {
      flag(warp, op, first_lane(early),
           {.kind = Finding::Kind::Race,
            .message = "a dependent launch uses global memory while the launch ahead of it may still run",
            .address = address_text(*place.region, place.host),
            .advice = "put griddepcontrol.wait before the first access, or drop `dependent`"});
    }
  }
}

}  // namespace warpsmith::sim
