#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

/// Something in a cluster whose accesses are ordered by one counter: a warp, or a queue of asynchronous operations.
using Agent = uint16_t;

/// Everything that some lanes of an agent did up to and at a time. Times start at 1.
struct Stamp {
  Agent agent = 0;
  Mask lanes = 0;
  uint32_t time = 0;
};

/// A vector clock over one cluster's agents, exact to the lane. Lanes mostly move together, so it has one time an
/// agent, and a short list of the lanes that are further on.
class Times {
 public:
  /// The lanes of `stamp` that this clock has reached.
  Mask reached(const Stamp& stamp) const {
    if (stamp.agent < all_.size() && all_[stamp.agent] >= stamp.time) return stamp.lanes;
    return ahead_.empty() ? 0 : reached_ahead(stamp);
  }
  bool covers(const Times& other) const;
  void add(Stamp stamp);
  void add(const Times& other);

 private:
  Mask reached_ahead(const Stamp& stamp) const;

  std::vector<uint32_t> all_;
  std::vector<Stamp> ahead_;  // sorted by agent; one agent's entries share no lane
};

/// A set of accesses in the whole grid. It is immutable and shares its parts, so copies and repeated joins are cheap.
class History {
 public:
  /// The lanes of `stamp`, an agent of the holder's own cluster, that are in the set.
  Mask reached(const Stamp& stamp) const { return own_ ? own_->reached(stamp) : 0; }
  Mask reached_in(uint32_t cluster, const Stamp& stamp) const;
  bool empty() const { return !own_ && !others_; }
  History with(const Stamp& stamp) const;
  History with(const History& other) const;
  /// The same set as any cluster can hold it, and back again.
  History exported(uint32_t own_cluster) const;
  History imported(uint32_t own_cluster) const;
  bool operator==(const History&) const = default;

  struct Tree;

 private:
  std::shared_ptr<const Times> own_;
  std::shared_ptr<const Tree> others_;
};

/// A History for the shared memory of each block of the cluster.
class BlockHistories {
 public:
  History operator[](uint32_t rank) const { return rank < by_rank_.size() ? by_rank_[rank] : History{}; }
  void set(uint32_t rank, History history);
  BlockHistories with(const BlockHistories& other) const;
  bool operator==(const BlockHistories&) const = default;

 private:
  std::vector<History> by_rank_;
};

/// Orderings that hold for only some accesses. Most kernels have none.
struct Narrow {
  History inits;             // for mbarrier.init
  History finished;          // for reads and asynchronous operations, which leave no write on its way
  History shared;            // for shared memory
  BlockHistories shared_in;  // for one block's
  BlockHistories fenced_in;  // passed to the async proxy, for writes to a block from another
  History maps_released;     // passed to the tensor-map proxy, and not yet acquired from it
  History maps_acquired;

  Narrow with(const Narrow& other) const;
  bool operator==(const Narrow&) const = default;
};

/// What happens before a point in a thread.
struct Clock {
  History seen;
  // The accesses that a proxy fence has also passed to the async proxy: to their own block's shared memory, and global.
  History fenced;
  History fenced_global;

  // Two grid-wide fence.sc synchronise if a strong write after one is read before the other, by whichever threads.
  History flushed;   // the accesses before such a fence, which any later strong write passes on
  History glimpsed;  // what relaxed reads have been passed, which the next such fence acquires

  std::shared_ptr<const Narrow> narrow;

  bool empty() const { return *this == Clock{}; }
  Clock with(const Stamp& stamp) const { return {seen.with(stamp), fenced, fenced_global, flushed, glimpsed, narrow}; }
  Clock with(const Clock& other) const;
  Clock with(const Narrow& more) const;
  /// What is left if writes are ordered only in shared memory, or only in that of one block.
  Clock for_shared_memory(std::optional<uint32_t> rank, bool orders_reads) const;
  /// The lanes of `stamp` that are over, though their writes may not be visible.
  Mask finished(const Stamp& stamp) const {
    return seen.reached(stamp) | (narrow ? narrow->finished.reached(stamp) : 0);
  }
  /// The lanes of `stamp` that are ordered in the shared memory of the block `rank`.
  Mask reached_in_shared(uint32_t rank, const Stamp& stamp) const;
  /// The part that matters to other clusters, as any can hold it, and back again.
  Clock exported(uint32_t own_cluster) const { return for_global_memory(&History::exported, own_cluster); }
  Clock imported(uint32_t own_cluster) const { return for_global_memory(&History::imported, own_cluster); }
  bool operator==(const Clock& other) const;

  Clock for_global_memory(History (History::*convert)(uint32_t) const, uint32_t cluster) const;
};

/// A Clock for each lane of a warp, kept once for lanes that share it.
class LaneClocks {
 public:
  struct Group {
    Mask lanes;
    Clock clock;
  };

  const std::vector<Group>& groups() const { return groups_; }
  const Clock& of(int lane) const {
    const Group* group = groups_.data();
    while (!(group->lanes & lane_bit(lane))) ++group;
    return group->clock;
  }
  Clock joined(Mask lanes) const;
  void set(Mask lanes, Clock clock);
  void join(Mask lanes, const Clock& clock);

 private:
  std::vector<Group> groups_ = {{kAllLanes, {}}};
};

}  // namespace warpsmith::sim
