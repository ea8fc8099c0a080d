#pragma once

#include "compiler/megakernel/megakernel.h"
#include "compiler/pipeline.h"

namespace warpsmith::megakernel {

/// The threads of a queue. With one block on a multiprocessor, each has 128 registers.
constexpr int kQueueThreads = 512;

/// A graph that is cut and planned for chains of tasks.
struct TaskPlanning {
  Planning planning;
  /// For each of `planning.tasks`, whether a queue can run the blocks of all its plans.
  std::vector<bool> queued;

  /// Whether a part can be a task, and so can one of its neighbours, unless it repeats.
  bool is_chained(size_t part) const;
  /// The chosen plans, with those parts in chains.
  Megakernel lowered(const Target& target) const;
  /// Whether it has a chain, and the cost model puts it ahead of `usual` once tasks cost no launches.
  bool promises_more_than(const Planning& usual, const Target& target) const;
};

/// Regions that lose little as tasks get such plans, or with `all`, every region that can. The rest get the usual ones.
/// Those that `usual` has are not made again.
TaskPlanning plan_tasks(const Graph& graph, const Target& target, bool all, const Planning& usual = {});

/// Whether enough of an ordinary planning's time goes to starting small launches for chains to be worth planning.
bool is_launch_bound(const Planning& planning, const Target& target);

/// The ways that are worth timing. The first is used where nothing can be.
std::vector<Prefetching> ways_to_prefetch(const Target& target);

}  // namespace warpsmith::megakernel
