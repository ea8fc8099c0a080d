// The compiler from graph to schedule. tune/driver.cpp goes on from there: race, build, verify, record.
#include "compiler/pipeline.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/fuse/components.h"
#include "compiler/fuse/crossing.h"
#include "compiler/fuse/halves.h"
#include "compiler/fuse/inlining.h"
#include "compiler/fuse/loops.h"
#include "compiler/fuse/recomputing.h"
#include "compiler/fuse/scatter_chains.h"
#include "compiler/fuse/totals.h"
#include "compiler/fuse/waves.h"
#include "compiler/strategy/assemble.h"
#include "compiler/strategy/cluster_loops.h"
#include "ir/support/parallel.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

Planning cut_into_tasks(Fusion fusion, const Target& target) {
  Planning planning{std::move(fusion), target};
  std::map<std::string, int> known;
  for (int part = 0; part < std::ssize(planning.fusion.parts); ++part) {
    const auto [task, is_new] = known.emplace(signature(planning.fusion.parts[part].region), planning.tasks.size());
    if (is_new) planning.tasks.push_back({part, 0, task->first});
    planning.tasks[task->second].count += planning.fusion.runs_of(part);
    planning.task_of_part.push_back(task->second);
  }
  return planning;
}

/// Asks once for each distinct region, since a model's layers repeat theirs.
template <class Answer>
class Answers {
 public:
  Answer operator()(const Region& region, const std::function<Answer()>& ask) {
    const auto [known, is_new] = known_.try_emplace(signature(region));
    if (is_new) known->second = ask();
    return known->second;
  }

 private:
  std::map<std::string, Answer> known_;
};

Fusion fuse_nesting(const Graph& graph, const Target& target, bool compares) {
  Answers<bool> answers;
  return fuse(graph, [&](const Region& nested, const std::vector<Region>& apart) {
    return answers(nested, [&] { return pays_to_nest(nested, compares ? apart : std::vector<Region>(), target); });
  });
}

double best_estimate(const Region& region, const Target& target, Answers<double>& known) {
  return known(region, [&] {
    const std::vector<Plan> plans = plans_for(region, target);
    return plans.empty() ? INFINITY : plans[0].estimate;
  });
}

void recompute_where_it_pays(Fusion& fusion, const Target& target) {
  Answers<double> estimates;
  const auto estimate = [&](const Region& region) { return best_estimate(region, target, estimates); };
  recompute_reductions(fusion, [&](const Region& merged, const Region& reader, const Region& producer) {
    return estimate(merged) < estimate(reader) + estimate(producer);
  });
}

void make_totals_that_pay(Fusion& fusion, const Target& target) {
  Answers<double> estimates;
  const auto estimate = [&](const Region& region) { return best_estimate(region, target, estimates); };
  make_totals(fusion, [&](const std::vector<Region>& after, const std::vector<Region>& before) {
    if (has_gemm(after[0])) return suits_tile_totals(after[0], target);
    return sum_over(after, estimate) < sum_over(before, estimate);
  });
}

void cross_where_it_pays(Fusion& fusion, const Target& target) {
  Answers<bool> answers;
  cross_chains(fusion,
               [&](const Region& crossed) { return answers(crossed, [&] { return pays_to_cross(crossed, target); }); });
}

void spare_memory_passes(Fusion& fusion, const Target& target) {
  Answers<double> estimates;
  const Estimator estimate = [&](const Region& region) { return best_estimate(region, target, estimates); };
  join_scatter_chains(fusion, estimate);
  keep_components_in_registers(fusion);
  inline_where_it_pays(fusion, estimate);
}

Fusion cut_piece(const Graph& graph, bool repeats, const Target& target, bool deterministic) {
  const bool exact = graph.sizes().empty();
  Fusion fusion = fuse_nesting(graph, target, exact);
  if (repeats) recompute_where_it_pays(fusion, target);  // much of a step's time goes to its launches
  if (exact) split_into_waves(fusion);
  if (exact) pad_operands(fusion, target);
  if (exact) store_halves_in_epilogues(fusion);
  if (exact) make_totals_that_pay(fusion, target);
  if (!deterministic) cross_where_it_pays(fusion, target);
  if (exact && !repeats) spare_memory_passes(fusion, target);
  join_small_maps(fusion);
  shorten_lives(fusion);
  return fusion;
}

}  // namespace

Fusion fuse_for(const Graph& graph, const Target& target) {
  return cut_around_loops(
      graph, [&](const Graph& piece, bool) { return fuse_nesting(piece, target, false); }, &target);
}

Fusion cut_graph(const Graph& graph, const Target& target, bool deterministic) {
  Fusion fusion = cut_around_loops(
      graph, [&](const Graph& piece, bool repeats) { return cut_piece(piece, repeats, target, deterministic); },
      &target);
  strategy::mark_loops_in_clusters(fusion, target);
  return fusion;
}

Planning plan_regions(Fusion fusion, const Target& target, const Planning* known) {
  Planning planning = cut_into_tasks(std::move(fusion), target);
  if (known != nullptr) planning.whole_estimate = known->whole_estimate;
  parallel_for(planning.tasks.size(), [&](size_t n) {
    Planning::Task& task = planning.tasks[n];
    const std::vector<Plan>* plans = known != nullptr ? known->plans_of(task.signature) : nullptr;
    task.plans = task.count == 0    ? std::vector{plain_plan(planning.region(task), target)}
                 : plans != nullptr ? *plans
                                    : plans_for(planning.region(task), target);
  });
  return planning;
}

Planning plan_graph(const Graph& graph, const Target& target, const Planning* known) {
  return plan_regions(cut_graph(graph, target), target, known);
}

double Planning::estimate() const {
  double total = 0;
  for (const Task& task : tasks) total += task.plans[0].estimate * task.count;
  return total;
}

const std::vector<Plan>* Planning::plans_of(const std::string& signature) const {
  const auto task = std::ranges::find(tasks, signature, &Task::signature);
  return task == tasks.end() || task->count == 0 ? nullptr : &task->plans;
}

std::vector<const Plan*> Planning::chosen(size_t first, size_t count) const {
  std::vector<const Plan*> plans;
  for (const int task : std::span(task_of_part).subspan(first, count))
    plans.push_back(&tasks[task].plans[tasks[task].chosen]);
  return plans;
}

Schedule Planning::schedule() const { return assemble(fusion, chosen(0, task_of_part.size()), target); }

Planning plan_plainly(const Graph& graph, const Target& target) {
  Planning planning = cut_into_tasks(cut_around_loops(graph, cut_plainly, nullptr), target);
  for (Planning::Task& task : planning.tasks) task.plans = {plain_plan(planning.region(task), target)};
  return planning;
}

}  // namespace warpsmith
