#include "compiler/megakernel/plans.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/loops.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/recomputing.h"
#include "compiler/megakernel/footprints.h"
#include "compiler/schedule/cost.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/assemble.h"
#include "compiler/strategy/in_place.h"
#include "compiler/strategy/tiling.h"
#include "ir/support/parallel.h"
#include "ir/support/target_model.h"

namespace warpsmith::megakernel {
namespace {

using namespace strategy;

constexpr double kLatencyBoundMicroseconds = 10;
constexpr double kRoundMicroseconds = 2;
/// A region is a task unless that takes longer than this many times its own launch does, and the break in the chain.
constexpr double kMostTaskSlowdown = 1.25;
constexpr double kBreakMicroseconds = 12;
/// Up to this size, attention fills the queues better as two GEMMs apart than as one pass.
constexpr int64_t kMostPointsApart = 1 << 21;
constexpr size_t kFewestLaunches = 8;
constexpr double kLeastLaunchShare = 0.15;
constexpr int64_t kMostSharingRows = 8;
constexpr int64_t kMostHeldElements = 128;
/// Beside 16 single bytes, a wider operand takes many registers, so half as many are tried too.
constexpr int64_t kShortestNarrowVector = 8;

class TaskPlans {
 public:
  TaskPlans(const Region& region, const Target& target)
      : region_(with_digit_axes(region)), context_{target}, accesses_(accesses_of(region_)) {}

  Plans run() {
    Tiling plain = in_memory_order(region_);
    plain.row_threads = kQueueThreads;
    plain.loads_ahead = !region_.has(Term::Kind::Scan);
    offer(tiled_plan(region_, plain, context_), context_, plans_);
    if (!region_.columns.empty() && !region_.has(Term::Kind::Scan)) offer_reductions(plain);
    for (Plan& plan : plans_) save_overwritten(plan, region_, context_);
    rank(plans_);
    prefer_one_round();
    return std::move(plans_);
  }

 private:
  /// A queue runs its blocks one after another, which neither the cost model nor a race of launches sees. Where
  /// latency is most of the time, that decides.
  void prefer_one_round() {
    const auto takes_rounds = [&](const Plan& plan) {
      return volume(plan.steps[0].kernel.grid) > context_.target.multiprocessors;
    };
    const auto single = std::ranges::find_if_not(plans_, takes_rounds);
    if (single != plans_.end() && single->estimate < plans_[0].estimate + kRoundMicroseconds) {
      if (plans_[0].estimate < kLatencyBoundMicroseconds) std::erase_if(plans_, takes_rounds);
    }
  }

  /// Rows that read the same elements of the largest operand, as the heads of a group do, may share a thread.
  void offer_reductions(const Tiling& plain) {
    const auto largest = std::ranges::find(accesses_, false, &Access::stores);
    if (largest == accesses_.end()) return;
    offer_vectors(plain, *largest);
    for (const Axis& axis : plain.rows) {
      if (largest->offset.uses(axis.name) || axis.extent > kMostSharingRows || plain.rows.size() == 1) continue;
      Tiling shared = plain;
      shared.set_side(axis);
      shared.side_vector = axis.extent;
      offer_vectors(shared, *largest);
    }
  }

  void offer_vectors(Tiling tiling, const Access& largest) {
    const int64_t most = context_.target.memories().vector_bytes / largest.element_bytes;
    const std::optional<Axis> densest = largest.densest(region_.rows + region_.columns);
    if (!densest || find_axis(region_.columns, densest->name) != nullptr) {
      tiling.columns_fastest = true;
      for (int64_t vector = most; vector >= std::min(most, kShortestNarrowVector); vector /= 2) {
        tiling.column_vector = dividing_vector(tiling.columns.back().length(), vector);
        // Several rows to a thread share the loads of a vector that a matrix multiplies.
        for (const int64_t rows : {1, 2, 4}) {
          tiling.row_unroll = rows;
          if (rows == 1 || volume(tiling.rows) >= rows * context_.target.multiprocessors) offer_threads(tiling);
        }
      }
      return;
    }
    const int64_t widest = dividing_vector(tiling.rows.back().length(), most);
    for (const int64_t vector : {widest, std::max<int64_t>(widest / 4, 1)}) {
      tiling.row_vector = vector;
      for (const bool fastest : {false, true}) {
        tiling.columns_fastest = fastest;
        offer_threads(tiling);
      }
    }
  }

  void offer_threads(Tiling tiling) {
    const int64_t vectors = volume(region_.columns) / tiling.column_vector;
    const int64_t each = tiling.row_unroll * tiling.row_vector * tiling.side_vector * tiling.column_vector;
    for (int64_t threads = 2; threads <= kQueueThreads && threads < 2 * vectors; threads *= 2) {
      if (tiling.column_vector > 1 && threads < std::min<int64_t>(context_.target.subgroup_size(), vectors / 4))
        continue;
      tiling.column_threads = threads;
      tiling.row_threads = kQueueThreads / threads;
      for (const int64_t unroll : {2, 4, 8, 16}) {
        tiling.column_unroll = std::min(unroll, ceil_div(vectors, threads));
        if (tiling.column_unroll * each <= kMostHeldElements) offer_unless_stalling(tiling);
      }
    }
  }

  /// A queue has no other block to keep loads in flight while its warps meet, so they must not meet after every row.
  void offer_unless_stalling(const Tiling& tiling) {
    const bool warps_share_a_row = tiling.column_vector > 1 && tiling.column_threads > context_.target.subgroup_size();
    const int64_t blocks = ceil_div(volume(tiling.rows), tiling.row_threads * tiling.row_unroll);
    if (!warps_share_a_row || blocks <= context_.target.multiprocessors)
      offer(tiled_plan(region_, tiling, context_), context_, plans_);
  }

  const Region region_;
  const Context context_;
  const std::vector<Access> accesses_;
  Plans plans_;
};

/// Whether a tiling of its rows and columns is a way to compute it.
bool is_tiled(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!region.terms[id].own.empty() || region.terms[id].kind > Term::Kind::Scan) return false;
  }
  return !ragged_span(region);
}

/// Those of a region's usual plans whose blocks a queue can run, estimated for its few threads.
Plans queueable(const Plans& usual, Target target) {
  target.threads_per_multiprocessor = kQueueThreads;
  Plans plans;
  for (Plan plan : usual) {
    plan.estimate = 0;
    for (Plan::Step& step : plan.steps) step.kernel.resident = 0;  // a queue is one block
    const auto fits = [&](const Plan::Step& step) {
      const int64_t threads = volume(step.kernel.threads);
      if (!task_obstacle(step.kernel).empty() || threads > kQueueThreads || threads % target.subgroup_size() != 0)
        return false;
      const schedule::Estimate estimate = schedule::estimate(step.kernel, target);
      plan.estimate += estimate.microseconds;
      return estimate.registers <= target.memories().registers / kQueueThreads;
    };
    if (std::ranges::all_of(plan.steps, fits)) plans.push_back(std::move(plan));
  }
  rank(plans);
  return plans;
}

/// Tilings for a whole queue, unless other plans are clearly faster; a GEMM gets both. There may be none.
Plans plans_as_tasks(const Region& region, const Plans& usual, const Target& target, int share) {
  if (region.steps) return {};
  Plans others = queueable(usual, target);
  if (!is_tiled(region)) return others;
  Plans tilings = TaskPlans(region, target).run();
  if (has_gemm(region)) {
    std::erase_if(others, [&](const Plan& plan) { return plan.strategy == tilings[0].strategy; });
    tilings.insert(tilings.end(), others.begin(), others.end());
    rank(tilings);
    return tilings;
  }
  if (!others.empty() && tilings[0].estimate > kMostTaskSlowdown * others[0].estimate + kRoundMicroseconds / 2)
    return others;
  if (share == target.multiprocessors || tilings[0].estimate > kLatencyBoundMicroseconds) return tilings;
  Target own = target;
  own.bytes_per_second *= static_cast<double>(share) / target.multiprocessors;
  own.multiprocessors = share;
  const double whole = tilings[0].estimate;
  tilings = TaskPlans(region, own).run();
  // Regions that run side by side overlap, so each counts for what it would take alone on the whole GPU.
  const double scale = whole / tilings[0].estimate;
  for (Plan& plan : tilings) plan.estimate *= scale;
  return tilings;
}

/// Makes the cut that leaves the fewest waits: small reductions are computed where they are read.
class TaskFuser {
 public:
  TaskFuser(const Graph& graph, const Target& target, bool all, const Planning& usual)
      : graph_(graph), target_(target), all_(all), usual_(usual) {}

  Fusion run() {
    Fusion fusion = fuse(graph_, [&](const Region& nested, const std::vector<Region>& apart) {
      if (volume(nested.rows + nested.columns) <= kMostPointsApart) return false;
      const auto [pays, is_new] = nests_.try_emplace(signature(nested));
      if (is_new) pays->second = pays_to_nest(nested, apart, target_) && (!all_ || std::isfinite(estimate(nested)));
      return pays->second;
    });
    recompute_reductions(fusion, [&](const Region& merged, const Region& reader, const Region& producer) {
      if (has_gemm(merged) && estimate(merged) > 2 * kLatencyBoundMicroseconds) return false;
      return estimate(merged) <= estimate(reader) + estimate(producer);
    });
    join_small_maps(fusion);
    return fusion;
  }

 private:
  double estimate(const Region& region) {
    const auto [known, is_new] = estimates_.try_emplace(signature(region));
    if (!is_new) return known->second;
    Plans usual;
    if (has_gemm(region)) {
      const Plans* planned = usual_.plans_of(known->first);
      usual = planned != nullptr ? *planned : plans_for(region, target_);
    }
    const Plans plans = plans_as_tasks(region, usual, target_, target_.multiprocessors);
    return known->second = plans.empty() ? INFINITY : plans[0].estimate;
  }

  const Graph& graph_;
  const Target& target_;
  const bool all_;
  const Planning& usual_;
  std::map<std::string, bool> nests_;
  std::map<std::string, double> estimates_;
};

int64_t bytes_read(const Region& region) {
  std::vector<int64_t> elements(region.terms.size(), 1);
  for (const Axis& axis : region.rows + region.columns) {
    const std::vector<bool> varies = region.terms.varying({axis}, region.columns);
    for (TermId id = 0; id < region.terms.size(); ++id) elements[id] *= varies[id] ? axis.extent : 1;
  }
  int64_t bytes = 0;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& term = region.terms[id];
    if (term.kind == Term::Kind::Load) bytes += elements[id] * size_of(term.dtype);
  }
  return bytes;
}

/// Neighbouring regions that need nothing from each other run side by side, as a layer's projections do. Each gets
/// the share of the queues that it has of their bytes.
std::vector<int> queues_for_parts(const Fusion& fusion, int queues) {
  std::vector<int> shares;
  for (size_t first = 0, end = 0; first < fusion.parts.size(); first = end) {
    std::set<int> written;
    int64_t bytes = 1;
    for (; end < fusion.parts.size(); ++end) {
      const Fusion::Part& part = fusion.parts[end];
      const auto has_edge = [&](const Fusion::Loop& loop) { return loop.first == end || loop.end == end; };
      if (end > first && std::ranges::any_of(fusion.loops, has_edge)) break;
      if (std::ranges::any_of(part.tensors, [&](int tensor) { return written.contains(tensor); })) break;
      for (const Region::Store& store : part.region.stores) written.insert(part.tensors[store.tensor]);
      bytes += bytes_read(part.region);
    }
    for (size_t n = first; n < end; ++n)
      shares.push_back(
          static_cast<int>(std::max<int64_t>(ceil_div(queues * bytes_read(fusion.parts[n].region), bytes), 1)));
  }
  return shares;
}

}  // namespace

TaskPlanning plan_tasks(const Graph& graph, const Target& target, bool all, const Planning& usual) {
  const auto cut = [&](const Graph& piece, bool) { return TaskFuser(piece, target, all, usual).run(); };
  Planning planning = plan_regions(cut_around_loops(graph, cut, &target), target, &usual);
  const std::vector<int> shares = queues_for_parts(planning.fusion, target.multiprocessors);
  std::vector<uint8_t> queued(planning.tasks.size());
  parallel_for(planning.tasks.size(), [&](size_t n) {
    Planning::Task& task = planning.tasks[n];
    const Region& region = planning.region(task);
    if (task.count == 0) return;
    Plans plans = plans_as_tasks(region, task.plans, target, shares[task.part]);
    if (plans.empty()) return;
    if (!all && plans[0].estimate > kMostTaskSlowdown * task.plans[0].estimate + kBreakMicroseconds) return;
    task.plans = std::move(plans);
    task.signature += fmt::format("as tasks on {} queues\n", shares[task.part]);
    queued[n] = 1;
  });
  return {std::move(planning), {queued.begin(), queued.end()}};
}

bool TaskPlanning::is_chained(size_t part) const {
  const std::vector<int>& tasks = planning.task_of_part;
  const auto is_queued = [&](size_t each) {
    return each < tasks.size() && queued[tasks[each]] && planning.fusion.runs_of(each) > 0;
  };
  const bool is_enough = tasks.size() == 1 || planning.fusion.runs_of(part) > 1;
  return is_queued(part) && (is_enough || is_queued(part - 1) || is_queued(part + 1));
}

Megakernel TaskPlanning::lowered(const Target& target) const {
  std::vector<size_t> parts;
  Schedule schedule = assemble(planning.fusion, planning.chosen(0, planning.task_of_part.size()), target, &parts);
  std::vector<bool> as_task;
  for (const size_t part : parts) as_task.push_back(is_chained(part));
  return lower(std::move(schedule), target, as_task, kQueueThreads);
}

bool TaskPlanning::promises_more_than(const Planning& usual, const Target& target) const {
  double tasks = 0;
  for (size_t part = 0; part < planning.task_of_part.size(); ++part)
    tasks += is_chained(part) ? static_cast<double>(planning.fusion.runs_of(part)) : 0;
  return tasks > 1 && planning.estimate() - tasks * target.costs().launch_microseconds < usual.estimate();
}

bool is_launch_bound(const Planning& planning, const Target& target) {
  size_t launches = 0;
  for (const Planning::Task& task : planning.tasks) launches += task.plans[0].steps.size() * task.count;
  return launches >= kFewestLaunches &&
         static_cast<double>(launches) * target.costs().launch_microseconds >= kLeastLaunchShare * planning.estimate();
}

std::vector<Prefetching> ways_to_prefetch(const Target& target) {
  const int64_t usual = usual_prefetching(target).window;
  const auto window = [](int64_t step, int64_t steps) { return Prefetching{step, steps * step, true}; };
  return {window(usual / 2, 1),     window(usual / 4, 1), window(usual * 3 / 8, 1),
          window(usual * 3 / 4, 1), window(usual, 1),     window(usual * 3 / 8, 2)};
}

}  // namespace warpsmith::megakernel
