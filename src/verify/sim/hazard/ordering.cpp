// How barriers, fences and strong accesses move clocks between threads, after PTX's memory consistency model.
#include <utility>

#include "ir/support/error.h"
#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {

Detector::Detector(Cluster& cluster)
    : cluster_(cluster),
      shared_shadow_(cluster.shared_storage.data(), cluster.shared_storage.size(), cluster.program.uses_tiles ? 4 : 2,
                     nullptr, cluster.grid.budget),
      warps_(cluster.warps.size()) {
  cluster.statistics.shared.resize(cluster.program.ops.size());
  cluster.statistics.global.resize(cluster.program.ops.size());
}

void Detector::start() {
  shared_shadow_.clear();
  for (WarpState& state : warps_) {
    state.time = 1;
    state.known.set(kAllLanes, {});
    for (LaneClocks& clocks : state.observed) clocks.set(kAllLanes, {});
    if (state.has_fenced) {
      for (LaneClocks& clocks : state.released) clocks.set(kAllLanes, {});
      state.released_time = {};
    }
    state.group_agents = {};
    state.has_fenced = false;
    state.past_wait = 0;
    state.own_copies.clear();
    state.rows.assign(cluster_.program.uses_wgmma ? cluster_.program.rows : 0, {});
    state.register_fences = state.wgmmas_done = 0;
  }
  agents_ = static_cast<Agent>(warps_.size());
  previous_launch_ = 0;
  has_remote_writes_ = false;
  undefined_locals_.clear();
  released_.clear();
  visits_.clear();
}

void Detector::pool_copies(Warp& warp, Mask lanes) {
  WarpState& state = warps_[warp.id];
  for (Stamp& copies : state.own_copies) {
    if (const Mask pooled = copies.lanes & lanes)
      state.known.join(pooled, Clock{}.with(Stamp{copies.agent, pooled, copies.time}));
    copies.lanes &= ~lanes;
  }
  std::erase_if(state.own_copies, [](const Stamp& copies) { return copies.lanes == 0; });
}

Clock Detector::release(Warp& warp, Mask lanes) {
  pool_copies(warp, lanes);
  WarpState& state = warps_[warp.id];
  return state.known.joined(lanes).with(Stamp{warp.id, lanes, state.time++});
}

Clock Detector::release_by_fence(Warp& warp, Mask lanes, Scope scope) {
  WarpState& state = warps_[warp.id];
  if (!state.has_fenced) return {};
  const auto& times = state.released_time[static_cast<int>(scope)];
  Clock clock = state.released[static_cast<int>(scope)].joined(lanes);
  while (lanes != 0) {
    Stamp stamp{warp.id, 0, times[first_lane(lanes)]};
    for (int lane : LanesOf{lanes}) stamp.lanes |= times[lane] == stamp.time ? lane_bit(lane) : 0;
    clock = clock.with(stamp);
    lanes &= ~stamp.lanes;
  }
  return clock;
}

void Detector::observe(Warp& warp, Mask lanes, Scope scope, const Clock& clock) {
  warps_[warp.id].observed[static_cast<int>(scope)].join(lanes, clock);
}

void Detector::synchronise(Warp& warp, Mask lanes) {
  // A lane that has exited has done all that it ever will.
  warps_[warp.id].known.set(lanes, release(warp, lanes | ~warp.live));
}

void Detector::fence(Warp& warp, Mask lanes, Order order, Scope scope, bool sequential) {
  pool_copies(warp, lanes);
  WarpState& state = warps_[warp.id];
  if (sequential && scope == Scope::Grid) {
    for (auto [members, clock] : std::vector(state.known.groups())) {
      if (!(members & lanes)) continue;
      clock.seen = clock.seen.with(std::exchange(clock.glimpsed, {}));
      clock.flushed = clock.flushed.with(clock.seen).with(Stamp{warp.id, lanes, state.time});
      state.known.set(members & lanes, clock);
    }
  }
  for (int level = 0; acquires(order) && level <= static_cast<int>(scope); ++level) {
    for (const auto& group : state.observed[level].groups()) state.known.join(group.lanes & lanes, group.clock);
  }
  if (!releases(order)) return;
  for (int level = 0; level <= static_cast<int>(scope); ++level) {
    for (const auto& group : state.known.groups()) {
      if (group.lanes & lanes) state.released[level].set(group.lanes & lanes, group.clock);
    }
    for (int lane : LanesOf{lanes}) state.released_time[level][lane] = state.time;
  }
  state.has_fenced = true;
  ++state.time;
}

void Detector::acquire_from(Warp& warp, const Op& op, Mask lanes, const Place& place) {
  auto take = [&](Scope scope, const Clock& clock) {
    if (op.scope < scope) return;
    if (acquires(op.order)) return acquire(warp, lanes, clock);
    observe(warp, lanes, scope, clock);
    acquire(warp, lanes, {.glimpsed = clock.seen});
  };
  if (auto found = released_.find(place.host); found != released_.end()) {
    take(Scope::Block, found->second.blocks[warp.block->rank]);
    take(Scope::Cluster, found->second.cluster);
  }
  if (place.region->space != Space::Global) return;
  const auto& wide = cluster_.grid.stripe_of(place.host).released;
  if (auto found = wide.find(place.host); found != wide.end()) {
    take(Scope::Grid, found->second.imported(cluster_.number));
  }
}

Release Detector::prepare_release(Warp& warp, const Op& op, Mask lanes) {
  Release prepared{.time = warps_[warp.id].time};
  Clock flushed;
  for (const auto& group : known(warp).groups()) {
    if (group.lanes & lanes) flushed.seen = flushed.seen.with(group.clock.flushed);
  }
  Clock own = releases(op.order) ? flushed.with(release(warp, lanes)) : Clock{};
  for (Scope scope : {Scope::Block, Scope::Cluster, Scope::Grid}) {
    if (scope > op.scope || (scope == Scope::Cluster && cluster_.blocks.size() == 1)) continue;
    Clock& clock = prepared.clocks[static_cast<int>(scope)];
    clock = releases(op.order) ? own : flushed.with(release_by_fence(warp, lanes, scope));
    if (scope == Scope::Grid) clock = clock.exported(cluster_.number);
  }
  return prepared;
}

void Detector::release_to(Warp& warp, Release& release, const Place& place) {
  auto leave = [&](Scope scope, Clock& there) {
    auto level = static_cast<int>(scope);
    auto& [before, after] = release.last_joins[level];
    if (there != before || after.empty()) {
      before = there;
      after = there.with(release.clocks[level]);
    }
    there = after;
  };
  if (release.clocks[0].empty()) return;
  Released& near = released_[place.host];
  near.blocks.resize(cluster_.blocks.size());
  leave(Scope::Block, near.blocks[warp.block->rank]);
  leave(Scope::Cluster, near.cluster);
  if (release.clocks[2].empty() || place.region->space != Space::Global) return;

  auto [entry, is_new] = cluster_.grid.stripe_of(place.host).released.try_emplace(place.host);
  constexpr uint64_t kTypicalClockBytes = 256;
  if (is_new) cluster_.grid.budget.charge(kTypicalClockBytes, "hazard tracking");
  leave(Scope::Grid, entry->second);
}

void Detector::write_strong(Warp& warp, const Op& op, int lane, Use use, Release& release, const Place& place,
                            const std::byte* incoming, Mask acquiring) {
  Actor writer = actor(warp, op, lane, use);
  writer.record.time = release.time;
  touch(writer, place, op.size, incoming);
  if (acquiring != 0) acquire_from(warp, op, acquiring, place);
  release_to(warp, release, place);
}

Agent Detector::agent_in(Agent& slot) {
  if (slot != 0) return slot;
  if (agents_ == UINT16_MAX) fail<Undecided>("a cluster has more mbarriers than the simulator can track");
  return slot = agents_++;
}

Agent Detector::agent_of(Warp& warp, Via via) {
  if (via == Via::Wgmma) return agent_in(warp.block->warpgroups[warp.index / 4].agent);
  return agent_in(warps_[warp.id].group_agents[via == Via::CopyGroup ? 0 : via == Via::BulkRead ? 1 : 2]);
}

void Detector::wait_for_groups(Warp& warp, Mask lanes, Via via, const AsyncGroups& groups, uint32_t pending) {
  WarpState& state = warps_[warp.id];
  for (Stamp done : groups.completed(lanes, pending)) {
    done.agent = agent_of(warp, via);
    if (via == Via::Wgmma) state.wgmmas_done = std::max(state.wgmmas_done, done.time);
    if (via != Via::CopyGroup) {
      state.known.join(done.lanes, Clock{}.with(done));
      continue;
    }
    for (Stamp& earlier : state.own_copies) earlier.lanes &= earlier.time <= done.time ? ~done.lanes : kAllLanes;
    std::erase_if(state.own_copies, [](const Stamp& copies) { return copies.lanes == 0; });
    state.own_copies.push_back(done);
  }
}

}  // namespace warpsmith::sim
