// The compiler from graph to schedule. tune/driver.cpp goes on from there: race, build, verify, record.
#include "compiler/pipeline.h"

#include <cmath>
#include <map>

#include "compiler/fuse/halves.h"
#include "compiler/fuse/recomputing.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/parallel.h"

namespace warpsmith {
namespace {

Planning cut_into_tasks(Fusion fusion) {
  Planning planning{std::move(fusion)};
  std::map<std::string, int> known;
  for (int part = 0; part < std::ssize(planning.fusion.parts); ++part) {
    const auto [task, is_new] = known.emplace(signature(planning.fusion.parts[part].region), planning.tasks.size());
    if (is_new) planning.tasks.push_back({part, 0, task->first});
    ++planning.tasks[task->second].count;
    planning.task_of_part.push_back(task->second);
  }
  return planning;
}

Fusion fuse_nesting(const Graph& graph, const Target& target, bool compares) {
  std::map<std::string, bool> answers;
  return fuse(graph, [&](const Region& nested, const std::vector<Region>& apart) {
    const auto [answer, is_new] = answers.try_emplace(signature(nested));
    if (is_new) answer->second = pays_to_nest(nested, compares ? apart : std::vector<Region>(), target);
    return answer->second;
  });
}

void share_passes(Fusion& fusion, const Target& target) {
  std::map<std::string, double> estimates;
  const auto estimate = [&](const Region& region) {
    const auto [known, is_new] = estimates.try_emplace(signature(region), INFINITY);
    for (const Plan& plan : is_new ? plans_for(region, target) : std::vector<Plan>())
      known->second = std::min(known->second, plan.estimate);
    return known->second;
  };
  share_column_sums(fusion, [&](const Region& merged, const Region& rows, const Region& columns) {
    return estimate(merged) < estimate(rows) + estimate(columns);
  });
}

}  // namespace

Fusion fuse_for(const Graph& graph, const Target& target) { return fuse_nesting(graph, target, false); }

Planning plan_regions(Fusion fusion, const Target& target) {
  Planning planning = cut_into_tasks(std::move(fusion));
  parallel_for(planning.tasks.size(),
               [&](size_t n) { planning.tasks[n].plans = plans_for(planning.region(planning.tasks[n]), target); });
  return planning;
}

Planning plan_graph(const Graph& graph, const Target& target) {
  const bool exact = graph.sizes().empty();
  Fusion fusion = fuse_nesting(graph, target, exact);
  if (exact) pad_operands(fusion, target);
  if (exact) store_halves_in_epilogues(fusion);
  if (exact) share_passes(fusion, target);
  join_small_maps(fusion);
  shorten_lives(fusion);
  return plan_regions(std::move(fusion), target);
}

Schedule Planning::schedule() const {
  std::vector<const Plan*> plans;
  for (const int task : task_of_part) plans.push_back(&tasks[task].plans[tasks[task].chosen]);
  return assemble(fusion, plans);
}

Planning plan_plainly(const Graph& graph, const Target& target) {
  Planning planning = cut_into_tasks(fuse(graph));
  for (Planning::Task& task : planning.tasks) task.plans = {plain_plan(planning.region(task), target)};
  return planning;
}

}  // namespace warpsmith
