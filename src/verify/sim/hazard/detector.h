#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "verify/sim/hazard/shadow.h"
#include "verify/sim/machine/locate.h"
#include "verify/sim/machine/machine.h"

namespace warpsmith::sim {

/// Who makes an access, and what is known to happen before it.
struct Actor {
  Warp& warp;
  const Op& op;
  const Clock* clock;
  Record record;  // all but its bytes
  bool reads_tensor_map = false;
};

/// What the lanes of one strong write leave at their addresses. They release as one, as they do on a GPU.
struct Release {
  uint32_t time = 0;            // of the write itself
  std::array<Clock, 3> clocks;  // by Scope
  /// Neighbouring addresses mostly hold the same clock, so the last one met, and what it became, are kept.
  std::array<std::pair<Clock, Clock>, 3> last_joins;
};

/// All that a fence with `.op_restrict` or `.sync_restrict` orders.
enum class Restriction : uint8_t { MbarrierInit, ReleaseOwnShared, AcquireShared };

struct ProxySpaces {
  bool global, own_shared, other_shared;
};

/// Finds one cluster's hazards by happens-before, so that the order in which its threads ran does not matter.
class Detector {
 public:
  explicit Detector(Cluster& cluster);
  void start();
  /// Checks that no block exited while its shared memory was in use.
  void finish();
  Shadow& shared_shadow() { return shared_shadow_; }

  // Synchronisation.
  const LaneClocks& known(const Warp& warp) const { return warps_[warp.id].known; }
  Stamp now(const Warp& warp, Mask lanes) const { return {warp.id, lanes, warps_[warp.id].time}; }
  /// What `lanes` pass on by a release.
  Clock release(Warp& warp, Mask lanes);
  /// What they pass on by a relaxed operation: the past of their last release fence of `scope` or wider.
  Clock release_by_fence(Warp& warp, Mask lanes, Scope scope);
  void acquire(Warp& warp, Mask lanes, const Clock& clock) { warps_[warp.id].known.join(lanes, clock); }
  /// What a relaxed read saw, which the next acquire fence of `scope` or wider acquires.
  void observe(Warp& warp, Mask lanes, Scope scope, const Clock& clock);
  void synchronise(Warp& warp, Mask lanes);
  /// After lanes have exchanged values: each follows what any had acquired, but not the others' own accesses.
  void share_acquired(Warp& warp, Mask lanes) {
    LaneClocks& clocks = warps_[warp.id].known;
    if (clocks.groups().size() > 1) clocks.set(lanes, clocks.joined(lanes));
  }
  void fence(Warp& warp, Mask lanes, Order order, Scope scope, bool sequential);
  void restricted_fence(Warp& warp, Mask lanes, Restriction restriction);
  void proxy_fence(Warp& warp, Mask lanes, ProxySpaces spaces);
  void tensor_map_fence(Warp& warp, Mask lanes, Order order);
  /// griddepcontrol.wait, and the check that an access to global memory in a dependent launch follows one.
  void await_previous_launch(Warp& warp, Mask lanes);
  void check_awaited(Warp& warp, const Op& op, Mask lanes, const Place& place);
  /// Takes the ordering that releases left at an address. Here and in `write_strong` the caller holds its stripe.
  void acquire_from(Warp& warp, const Op& op, Mask lanes, const Place& place);

  Release prepare_release(Warp& warp, const Op& op, Mask lanes);
  /// Checks and records one lane's strong write, and releases to its address.
  /// The lanes `acquiring` acquire only after the access is checked: nothing kept it from coming before the release.
  void write_strong(Warp& warp, const Op& op, int lane, Use use, Release& release, const Place& place,
                    const std::byte* incoming, Mask acquiring = 0);

  // Asynchronous operations.
  /// Gives `slot` an agent unless it has one.
  Agent agent_in(Agent& slot);
  Agent agent_of(Warp& warp, Via via);
  void wait_for_groups(Warp& warp, Mask lanes, Via via, const AsyncGroups& groups, uint32_t pending);

  // Accesses.
  Actor actor(Warp& warp, const Op& op, int lane, Use use);
  Actor async_actor(Warp& warp, const Op& op, int lane, Use use, Via via, Agent agent, uint32_t time);
  /// Checks and records an access. With `incoming` it also does the write, so that equal values can be told reliably.
  void touch(const Actor& actor, const Place& place, uint64_t bytes, const std::byte* incoming = nullptr);
  void read_lanes(Warp& warp, const Op& op, Mask lanes, const Places& places, uint32_t bytes);
  /// Counts bank conflicts and sectors.
  void count_traffic(const Op& op, Mask lanes, const Places& places, uint32_t bytes);
  /// Notes a use of a block's shared memory that its exit must wait for: from another block, or asynchronous.
  /// `barrier` is the mbarrier whose current phase includes it, if any.
  void visit(const Actor& actor, const Place& place, const Mbarrier* barrier);
  void check_initialised(Warp& warp, const Op& op, Mask lanes, const Place& place, const Mbarrier& barrier);

  // Undefined values.
  /// `cause` is what is reported, should a value that `op` has left undefined come to matter.
  void note_undefined(Warp& warp, const Op& op, Finding cause);
  /// Before each instruction of a warp that has any. `active` are the `lanes` whose guard holds.
  void follow_undefined(Warp& warp, const Op& op, Mask lanes, Mask active);

  // Registers that wgmma owns.
  void watch_registers(Warp& warp, const Op& op, Mask lanes);
  void fence_registers(Warp& warp) { ++warps_[warp.id].register_fences; }

 private:
  struct RowState {
    uint32_t group = 0;  // of the last wgmma that used it
    const Op* wgmma = nullptr;
    bool accumulates = false;
    const Op* writer = nullptr;
    uint32_t written_after = 0;  // this many fences
  };
  struct WarpState {
    uint32_t time = 1;
    LaneClocks known;
    std::array<LaneClocks, 3> released, observed;  // by Scope
    std::array<std::array<uint32_t, kLanes>, 3> released_time = {};
    std::array<Agent, 3> group_agents = {};
    bool has_fenced = false;
    Mask past_wait = 0;             // lanes known to follow a griddepcontrol.wait
    std::vector<Stamp> own_copies;  // cp.async that each lane has waited for, and has not passed on
    std::vector<RowState> rows;
    uint32_t register_fences = 0;
    uint32_t wgmmas_done = 0;
  };
  struct Visit {
    Record record;
    Place place;
    uint32_t cluster_arrivals;
    const Mbarrier* barrier;
    uint32_t epoch;
  };
  /// What releases to one address have left for each block of the cluster, and for all of it.
  struct Released {
    std::vector<Clock> blocks;
    Clock cluster;
  };
  class GranuleCheck;

  /// Gives `change` each clock of `lanes`, and all that they have seen or done.
  template <class Change>
  void change_clocks(Warp& warp, Mask lanes, Change change);
  /// Before `lanes` release: one clock can then hold the copies that each has waited for.
  void pool_copies(Warp& warp, Mask lanes);
  void undefine_results(Warp& warp, const Op& op, Mask lanes);
  void write_local(const Place& place, uint64_t bytes, bool undefined);
  void read_locals(Warp& warp, const Op& op, Mask lanes, const Places& places, uint32_t bytes);
  void report_undefined(Warp& warp, const Op& op, Mask lanes);
  Finding conflict_finding(Finding::Kind kind, const Actor& actor, const Record& earlier, Mask lanes,
                           const Place& place);
  void release_to(Warp& warp, Release& release, const Place& place);
  void report_conflict(Finding::Kind kind, const Actor& actor, const Record& earlier, Mask lanes, const Place& place);
  void report_registers(Warp& warp, const Op& op, int lane, const Op* earlier, bool lacks_fence);

  Cluster& cluster_;
  Shadow shared_shadow_;
  std::vector<WarpState> warps_;
  Agent agents_ = 0;
  Agent previous_launch_ = 0;
  bool has_remote_writes_ = false;  // by a thread, to another block's shared memory
  Finding undefined_cause_;
  const Op* undefined_at_ = nullptr;
  std::set<const std::byte*> undefined_locals_;
  std::unordered_map<const std::byte*, Released> released_;
  std::map<std::tuple<uint32_t, Agent, uint32_t, Agent>, Visit> visits_;  // by block, warp, Op and agent
};

}  // namespace warpsmith::sim
