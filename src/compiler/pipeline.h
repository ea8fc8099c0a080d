#pragma once

#include <vector>

#include "compiler/fuse/fuse.h"
#include "compiler/schedule/schedule.h"
#include "compiler/strategy/plan.h"

namespace warpsmith {

/// A graph on its way to a schedule: cut into regions, with the plans for each.
struct Planning {
  /// Regions that differ only in their tensors are one task, which is planned and tuned once.
  struct Task {
    int part = 0;       // the first of them
    int64_t count = 0;  // of their runs, which is 0 where a kernel runs their loop
    std::string signature;
    std::vector<Plan> plans;  // the lowest estimate first
    size_t chosen = 0;
  };

  Fusion fusion;
  Target target;
  std::vector<Task> tasks;
  std::vector<int> task_of_part;
  /// The estimate for all of the model that this graph is a part of, or 0 if it stands alone.
  double whole_estimate = 0;

  const Region& region(const Task& task) const { return fusion.parts[task.part].region; }
  /// The microseconds of the first picks.
  double estimate() const;
  /// Null if no task has that signature.
  const std::vector<Plan>* plans_of(const std::string& signature) const;
  /// The chosen plan of each of `count` parts.
  std::vector<const Plan*> chosen(size_t first, size_t count) const;
  /// The program that the chosen plans make.
  Schedule schedule() const;
};

/// The regions, with a GEMM nested in a reduction wherever the target's tensor cores can take that.
Fusion fuse_for(const Graph& graph, const Target& target);
/// The same with small maps joined. For one shape it also pads operands, and weighs which nests pay.
/// GEMM chains are crossed unless results must be `deterministic`, since their blocks then add in any order.
Fusion cut_graph(const Graph& graph, const Target& target, bool deterministic = false);
/// A region that `known` has takes its plans from there.
Planning plan_regions(Fusion fusion, const Target& target, const Planning* known = nullptr);
/// Those two in turn.
Planning plan_graph(const Graph& graph, const Target& target, const Planning* known = nullptr);

/// Each region has only its plain plan.
Planning plan_plainly(const Graph& graph, const Target& target);

}  // namespace warpsmith
