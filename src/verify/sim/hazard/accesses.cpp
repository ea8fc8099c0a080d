// Checks each access against the earlier ones to the same bytes.
#include <cstring>
#include <utility>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

// Every block may read, or atomically update, the same address. Keeping them all would make that quadratic.
constexpr int kMaxForeignRecords = 8;

bool is_one_lane(Mask lanes) { return (lanes & (lanes - 1)) == 0; }

}  // namespace

/// One access against one granule's list of records.
class Detector::GranuleCheck {
 public:
  GranuleCheck(Detector& detector, const Actor& actor, const Region& region, std::byte* granule, uint16_t bytes)
      : detector_(detector), actor_(actor), region_(region), granule_(granule), now_(actor.record) {
    now_.bytes = bytes;
    if (!region.block) now_.undefined = false;
  }

  /// `incoming` is the new value of the first byte accessed, or null. Returns the bytes that have been written before.
  uint16_t run(Shadow::Page& page, uint32_t& head, const std::byte* incoming) {
    incoming_ = incoming;
    for (uint32_t* link = &head; *link != 0;) {
      Record& old = page.records[*link];
      if (old.bytes & now_.bytes) {
        if (old.writes()) written_ |= old.bytes;
        if (old.undefined && now_.use != Use::Write) read_undefined();
        note_observer(old);
        old.writes() || now_.writes() ? meet_conflicting(old) : meet_compatible(old);
        if (old.bytes == 0 || old.lanes == 0) {
          uint32_t index = std::exchange(*link, old.next);
          old.next = std::exchange(page.free, index);
          continue;
        }
      }
      link = &old.next;
    }
    if (suspect_.bytes & now_.bytes & ~excused_) conflict(Finding::Kind::Race, suspect_, suspect_.lanes);
    if (!merged_) region_.shadow->push(page, head, now_);
    return written_;
  }

 private:
  bool is_local(const Record& old) const { return old.cluster == now_.cluster; }
  bool same_agent(const Record& old) const { return is_local(old) && old.agent == now_.agent; }
  bool same_instant(const Record& old) const {
    return same_agent(old) && old.time == now_.time && old.op == now_.op && old.bytes == now_.bytes &&
           old.warp == now_.warp;
  }
  /// Whether anything that races with `old` would also race with this access, were `old` ordered before it.
  bool stands_for(const Record& old) const { return !now_.strong || (old.strong && now_.scope <= old.scope); }

  Mask unordered_lanes(const Record& old, const History& history) const {
    return old.lanes & ~(is_local(old) ? history.reached(old.stamp()) : history.reached_in(old.cluster, old.stamp()));
  }

  bool morally_strong(const Record& old) const {
    if (!old.strong || !now_.strong) return false;
    const Cluster& cluster = detector_.cluster_;
    // Volatile accesses that count on a warp's lanes moving in step are legal, but no longer work.
    if (same_agent(old) && region_.space == Space::Shared && actor_.op.order == Order::Volatile &&
        cluster.program.ops[old.op].order == Order::Volatile) {
      return false;
    }
    return in_scope(old) && now_.scope >= scope_of_both(old);
  }

  Scope scope_of_both(const Record& old) const {
    if (!is_local(old)) return Scope::Grid;
    return detector_.cluster_.warps[old.warp].block == actor_.warp.block ? Scope::Block : Scope::Cluster;
  }
  bool in_scope(const Record& old) const { return old.strong && old.scope >= scope_of_both(old); }

  /// The lanes of `old` that do not happen before this access.
  Mask racing_lanes(const Record& old) const {
    const Clock& clock = *actor_.clock;
    Mask unordered = unordered_lanes(old, clock.seen);
    if (unordered != 0 && clock.narrow && is_local(old)) {
      if (!old.writes() || old.via != Via::Thread) unordered &= ~clock.finished(old.stamp());
      if (region_.block) unordered &= ~clock.reached_in_shared(region_.block->rank, old.stamp());
    }
    if (!is_local(old) || !is_one_lane(now_.lanes)) return unordered;
    if (old.agent == actor_.warp.id) return unordered & ~now_.lanes;
    for (const Stamp& copies : detector_.warps_[actor_.warp.id].own_copies) {
      if (copies.agent == old.agent && copies.time >= old.time) unordered &= ~(copies.lanes & now_.lanes);
    }
    return unordered;
  }

  /// A strong write is before whatever follows a strong read that saw it, with or without a fence.
  /// Records are met newest first, so such a read is met before the writes that it saw.
  void note_observer(const Record& old) {
    if (old.strong && !old.writes() && !now_.strong && racing_lanes(old) != old.lanes) {
      observed_ |= old.bytes;
      observer_scope_ = old.scope;
    }
  }
  bool was_observed(const Record& old) const {
    return old.writes() && (old.bytes & ~observed_) == 0 && in_scope(old) && observer_scope_ >= scope_of_both(old);
  }

  /// Whether this write changes none of the bytes that it shares with `old`.
  bool leaves_value(const Record& old) const {
    if (!incoming_) return false;
    for (int byte : LanesOf{Mask{old.bytes} & now_.bytes}) {
      if (granule_[byte] != incoming_[byte - first_lane(now_.bytes)]) return false;
    }
    return true;
  }

  /// `old` and this access may happen in either order.
  void meet_compatible(Record& old) {
    bool observes_more = now_.strong && !now_.writes() && written_ != 0;
    if (same_instant(old) && !merged_ && !observes_more) {
      old.lanes |= now_.lanes;
      old.twin |= now_.twin;
      old.undefined |= now_.undefined;
      merged_ = true;
    } else if (old.bytes & ~now_.bytes) {
      return;
    } else if (same_agent(old)) {
      if (stands_for(old) && old.writes() == now_.writes() && old.strong == now_.strong) old.lanes &= ~now_.lanes;
    } else if (!is_local(old) && old.writes() == now_.writes() && ++foreign_ > kMaxForeignRecords) {
      now_.crowded |= old.twin;
      old.bytes = 0;
    }
  }

  void meet_conflicting(Record& old) {
    Mask unordered = was_observed(old) ? 0 : racing_lanes(old);
    bool own_threads = is_local(old) && old.agent == actor_.warp.id && (now_.lanes & ~old.lanes) == 0;

    if (old.twin && !now_.writes() && (unordered != old.lanes || own_threads || old.crowded)) {
      excused_ |= old.bytes;
      if (unordered != old.lanes) check_proxy(old);
    } else if (unordered == 0) {
      check_proxy(old);
      if (now_.writes() && stands_for(old)) {
        old.bytes &= ~now_.bytes;
      } else if (now_.writes() && old.writes() && old.strong) {
        meet_compatible(old);
      }
    } else if (morally_strong(old) && actor_.op.observes && old.writes() && stands_for(old)) {
      old.bytes &= ~now_.bytes;  // this atomic saw it, so what follows this follows it
    } else if (morally_strong(old)) {
      meet_compatible(old);
    } else if (old.use == Use::Write && leaves_value(old)) {
      old.twin = now_.twin = true;
      excused_ |= old.bytes;
      meet_compatible(old);
    } else if (now_.writes() ? !old.writes() && leaves_value(old) : old.twin) {
      suspect_ = old;
      suspect_.lanes = unordered;
    } else {
      conflict(Finding::Kind::Race, old, unordered);
      if (now_.writes()) old.bytes &= ~now_.bytes;
    }
  }

  /// An ordered write may still be unseen by an access that takes another way to memory.
  void check_proxy(const Record& old) {
    if (actor_.op.read_only_cache) conflict(Finding::Kind::MissingProxyFence, old, old.lanes);
    if (!(in_async_proxy(now_.via) || actor_.reads_tensor_map) || old.via != Via::Thread || !old.writes()) return;
    Mask unfenced = unordered_lanes(old, fenced_for(old));
    if (old.twin ? unfenced == old.lanes : unfenced != 0) conflict(Finding::Kind::MissingProxyFence, old, unfenced);
  }

  History fenced_for(const Record& write) const {
    const Clock& clock = *actor_.clock;
    if (actor_.reads_tensor_map) return clock.narrow ? clock.narrow->maps_acquired : History{};
    if (!region_.block) return clock.fenced_global;
    if (detector_.cluster_.warps[write.warp].block == region_.block) return clock.fenced;
    return clock.narrow ? clock.narrow->fenced_in[region_.block->rank] : History{};
  }

  void read_undefined() {
    now_.undefined = now_.writes();
    now_.via == Via::Thread ? detector_.undefine_results(actor_.warp, actor_.op, now_.lanes)
                            : detector_.report_undefined(actor_.warp, actor_.op, now_.lanes);
  }

  /// Whether one of the two may be a load by a replica, which the block's own store may overtake unharmed. No replica
  /// is in an earlier warp than the thread that it copies.
  bool may_be_replica(const Record& old) const {
    if (now_.writes() && old.warp < now_.warp) return false;
    return detector_.cluster_.grid.options.replicated_loads && !region_.block && scope_of_both(old) == Scope::Block &&
           old.via == Via::Thread && now_.via == Via::Thread && old.writes() != now_.writes();
  }

  void conflict(Finding::Kind kind, const Record& old, Mask lanes) {
    const Place place{granule_ + first_lane(old.bytes & now_.bytes), &region_};
    if (kind != Finding::Kind::Race || !may_be_replica(old))
      return detector_.report_conflict(kind, actor_, old, lanes, place);
    if (now_.writes()) return;
    if (detector_.undefined_at_ != &actor_.op)
      detector_.note_undefined(actor_.warp, actor_.op, detector_.conflict_finding(kind, actor_, old, lanes, place));
    // Lanes that read one address go as one, and the writer may be among them.
    detector_.undefine_results(actor_.warp, actor_.op, now_.lanes & ~(same_agent(old) ? old.lanes : 0));
  }

  Detector& detector_;
  const Actor& actor_;
  const Region& region_;
  std::byte* granule_;
  const std::byte* incoming_ = nullptr;
  Record now_;
  // Among threads that all write one value, a read may meet any of the writes once it has followed one.
  Record suspect_;
  uint16_t excused_ = 0;
  uint16_t written_ = 0;
  uint16_t observed_ = 0;
  Scope observer_scope_ = Scope::Block;
  int foreign_ = 0;
  bool merged_ = false;
};

Actor Detector::actor(Warp& warp, const Op& op, int lane, Use use) {
  const WarpState& state = warps_[warp.id];
  return {warp, op, &state.known.of(lane),
          Record{.cluster = cluster_.number,
                 .time = state.time,
                 .lanes = lane_bit(lane),
                 .op = cluster_.program.index_of(op),
                 .agent = warp.id,
                 .warp = warp.id,
                 .use = use,
                 .scope = op.scope,
                 .strong = op.order != Order::Weak,
                 .undefined = use != Use::Read && (warp.undefined_operands & lane_bit(lane)) != 0}};
}

Actor Detector::async_actor(Warp& warp, const Op& op, int lane, Use use, Via via, Agent agent, uint32_t time) {
  Actor async = actor(warp, op, lane, use);
  async.record.via = via;
  async.record.agent = agent;
  async.record.time = time;
  async.record.strong = use == Use::Update;
  return async;
}

void Detector::touch(const Actor& actor, const Place& place, uint64_t bytes, const std::byte* incoming) {
  const Region& region = *place.region;
  Shadow* shadow = region.shadow;
  if (!shadow) {
    if (region.space == Space::Local && actor.record.writes()) write_local(place, bytes, actor.record.undefined);
    if (incoming) std::memmove(place.host, incoming, bytes);
    return;
  }
  if (region.block && region.block != actor.warp.block && actor.record.via == Via::Thread) {
    visit(actor, place, nullptr);
    has_remote_writes_ |= actor.record.writes();
  }
  if (actor.record.undefined && !region.block) report_undefined(actor.warp, actor.op, actor.record.lanes);

  const uint64_t granule_bytes = uint64_t{1} << shadow->shift();
  for (std::byte *at = place.host, *end = at + bytes; at < end;) {
    uint64_t offset = shadow->offset_of(at);
    uint64_t granule = offset >> shadow->shift();
    uint64_t skip = offset & (granule_bytes - 1);
    uint64_t count = std::min<uint64_t>(granule_bytes - skip, end - at);
    auto mask = static_cast<uint16_t>(((1 << count) - 1) << skip);

    Shadow::Page& page = shadow->page_of(granule);
    std::unique_lock lock(page, std::defer_lock);
    if (!region.block) lock.lock();
    uint16_t written = GranuleCheck(*this, actor, region, at - skip, mask)
                           .run(page, page.heads[granule % Shadow::kPageGranules], incoming);
    if (uint16_t* lasting = shadow->written()) {
      written = lasting[granule];
      if (actor.record.writes()) lasting[granule] |= mask;
    } else if (!region.block || region.address < kSharedStart) {
      written = mask;
    }
    if (actor.record.use != Use::Write && (mask & ~written) &&
        !cluster_.grid.findings.repeats(Finding::Kind::Uninitialised, nullptr, actor.op)) {
      flag(actor.warp, actor.op, first_lane(actor.record.lanes),
           {Finding::Kind::Uninitialised, "a read of memory that nothing has written",
            address_text(region, at - skip + first_lane(mask & ~written))});
    }
    if (incoming) {
      std::memmove(at, incoming, count);
      incoming += count;
    }
    at += count;
  }
}

void Detector::read_lanes(Warp& warp, const Op& op, Mask lanes, const Places& places, uint32_t bytes) {
  Actor reader = actor(warp, op, first_lane(lanes), Use::Read);
  const int shift = std::countr_zero(bytes);
  if (!undefined_locals_.empty()) read_locals(warp, op, lanes, places, bytes);
  for (const auto& group : known(warp).groups()) {
    // Lanes that read the same address go as one, led by the first of them.
    std::array<uint8_t, 64> leader_by_hash = {};
    std::array<Mask, kLanes> followers = {};
    Mask leaders = 0;
    for (int lane : LanesOf{group.lanes & lanes}) {
      if (!places[lane].region->shadow) continue;
      uint8_t& leader =
          leader_by_hash[(reinterpret_cast<uint64_t>(places[lane].host) >> shift) % leader_by_hash.size()];
      if (!(leaders & lane_bit(leader)) || places[leader].host != places[lane].host) leader = lane;
      leaders |= lane_bit(leader);
      followers[leader] |= lane_bit(lane);
    }
    reader.clock = &group.clock;
    for (int leader : LanesOf{leaders}) {
      reader.record.lanes = followers[leader];
      touch(reader, places[leader], bytes);
    }
  }
}

}  // namespace warpsmith::sim
