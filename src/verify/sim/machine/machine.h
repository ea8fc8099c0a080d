#pragma once

#include <deque>
#include <map>
#include <memory>

#include "verify/sim/hazard/clock.h"
#include "verify/sim/simulator.h"
#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

class Detector;
class Grid;
class Shadow;
struct Block;
struct Cluster;

/// One allocation or variable. An access must lie within one.
struct Region {
  std::string name;
  Space space = Space::Global;
  uint64_t address = 0;
  std::byte* data = nullptr;
  uint64_t bytes = 0;
  bool read_only = false;
  Block* block = nullptr;    // that owns shared memory
  Shadow* shadow = nullptr;  // null where there can be no hazard, or none is looked for
};

/// Lanes of a warp that are at the same instruction.
struct Path {
  enum class State : uint8_t {
    Ready,
    Resting,  // until the warp's next turn
    Joining,  // until other lanes arrive
  };
  uint32_t pc = 0;
  Mask lanes = 0;
  State state = State::Ready;
};

/// A warp's commit groups of one kind. Operations take effect when they are issued; groups serve only to tell when
/// a thread may rely on that.
struct AsyncGroups {
  uint32_t open = 1;  // the time of operations that are not yet committed
  std::deque<std::pair<Mask, uint32_t>> committed;

  void commit(Mask lanes);
  /// The times that `lanes` have waited for, if each leaves `pending` groups open.
  std::vector<Stamp> completed(Mask lanes, uint32_t pending) const;
};

struct Warp {
  /// How a handler ends its lanes' turn.
  enum class Signal : uint8_t { None, Rest, Retry, Blocked };

  Row* rows = nullptr;
  Cluster* cluster = nullptr;
  Block* block = nullptr;
  std::byte* local = nullptr;
  int index = 0;  // in its block
  Agent id = 0;   // in its cluster
  Mask live = 0;
  Signal signal = Signal::None;
  bool gave_way = false;  // to the other warps, before the atomic that it is at
  std::vector<Path> paths;
  uint64_t steps = 0;

  const Op* blocked_at = nullptr;  // a barrier that stops the whole warp
  const Op* polling_at = nullptr;  // where it last found that nothing had changed
  int polling_lane = 0;
  uint64_t polled_address = 0;
  std::vector<uint64_t> poll_signatures;

  uint32_t barrier_votes = 0;  // of the last bar.red
  uint32_t barrier_voters = 0;
  uint32_t cluster_arrivals = 0;
  uint32_t cluster_waits = 0;
  uint32_t register_limit = 0;
  std::vector<Mask> undefined;  // by row; empty until hazard tracking meets an undefined value
  Mask undefined_operands = 0;  // of the instruction that is running
  AsyncGroups copies, bulk_copies, wgmmas;

  /// Null with hazards off.
  Detector* detector() const;
  uint64_t read64(Reg reg, int lane) const { return rows[reg][lane] | uint64_t{rows[reg + 1][lane]} << 32; }
  void write64(Reg reg, int lane, uint64_t value) {
    rows[reg][lane] = static_cast<uint32_t>(value);
    rows[reg + 1][lane] = static_cast<uint32_t>(value >> 32);
  }
  void block_at(const Op& op) {
    blocked_at = &op;
    signal = Signal::Blocked;
  }
};

struct NamedBarrier {
  uint32_t arrived = 0;  // a bit a warp
  uint32_t waiting = 0;
  uint32_t threads = 0;  // that it expects
  uint32_t votes = 0;
  uint32_t voters = 0;
  const Op* first = nullptr;
  int first_warp = 0;
  Clock clock;
};

struct Mbarrier {
  int32_t expected = 0;
  int32_t pending = 0;
  int64_t bytes_pending = 0;
  uint32_t phase = 0;
  bool valid = false;
  // For hazards. `epoch` counts phases across re-initialisations, and is the time of the copies that it tracks.
  uint32_t epoch = 1;
  uint32_t observed_epoch = 0;
  Agent agent = 0;
  Stamp initialised;
  const Op* initialised_at = nullptr;
  Clock arriving;
  Clock completed;
  // What arrivals from other blocks pass on beyond that, but only to a wait whose scope is the cluster.
  Clock arriving_from_afar;
  Clock completed_from_afar;
};

/// The warps that have reached a wgmma.mma_async.
struct Warpgroup {
  int arrived = 0;
  const Op* at = nullptr;
  Agent agent = 0;
};

struct Block {
  Dim3 index = {};
  uint32_t rank = 0;
  std::byte* shared = nullptr;  // where shared address 0 would be
  std::vector<Region> regions;
  std::vector<Warp*> warps;
  int live_warps = 0;
  uint64_t steps = 0;
  uint32_t cluster_waits = 0;
  std::array<NamedBarrier, 16> barriers;
  std::map<uint32_t, Mbarrier> mbarriers;
  std::array<Warpgroup, 8> warpgroups;
  Clock exited;
};

/// Memory traffic of one instruction.
struct Traffic {
  uint64_t requests = 0;
  uint64_t actual = 0;
  uint64_t ideal = 0;
};

struct Statistics {
  std::vector<uint64_t> executions;  // by Op
  std::vector<Traffic> shared, global;
  uint64_t thread_instructions = 0;
};

/// The blocks that run together on one host thread. Its storage serves one cluster of the grid after another.
struct Cluster {
  enum class Outcome : uint8_t { Finished, Progressed, Idle };

  explicit Cluster(Grid& grid);
  ~Cluster();
  void start();
  /// Runs until it ends or spins on global memory; if `patient`, until it has spun for kMaxIdleRounds.
  Outcome run(bool patient);

  Grid& grid;
  const Program& program;
  uint32_t number = 0;  // among the clusters that the launch runs
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::unique_ptr<Detector> detector;  // null with hazards off
  Statistics statistics;
  Region local;  // the size of each thread's local memory
  const Region* last_global = nullptr;

  // barrier.cluster
  uint32_t barrier_generation = 0;
  Clock barrier_arriving, barrier_completed;

  // Telling a wait from a deadlock.
  bool progressed = false;  // in this round: memory or a barrier changed, or a warp just computed
  bool polled = false;      // in this round, to no effect
  bool polled_global = false;
  uint32_t idle_rounds = 0;

  std::vector<Row> row_storage;
  std::vector<std::byte> shared_storage, local_storage;
};

inline Detector* Warp::detector() const { return cluster->detector.get(); }

/// Runs a warp until it must wait or its turn is over. Returns whether it ran at all.
bool run_warp(Warp& warp);
/// Tells the scheduler what a thread saw in memory that others may change. Seeing the same again ends its turn.
void note_poll(Warp& warp, const Op& op, Mask lanes, uint64_t signature, bool global);
/// Ends the turn of lanes that found what they wait for not yet done.
void rest(Warp& warp, const Op& op, Mask lanes);
/// Completes the barriers that waited only for a warp that has now exited.
void leave_barriers(Warp& warp);

}  // namespace warpsmith::sim
