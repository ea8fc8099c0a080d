// Start reading here. `Job::run` is all that the tuner does: it plans, races, builds, verifies and records.
#include "tune/driver.h"

#include <fmt/core.h>

#include <utility>

#include "compiler/codegen/generate.h"
#include "compiler/codegen/launch_order.h"
#include "compiler/schedule/text.h"
#include "ir/support/ranges.h"
#include "tune/records.h"

namespace warpsmith {

Tuned Job::run() {
  const std::optional<std::string> key = cache_key();
  if (std::optional<Tuned> cached = key ? recall_program(*device_, options_, *key) : std::nullopt) return *cached;

  judge_ready_ = warm_up(*device_, races_in_worker());
  options_.report("planning");
  Planning planning = plan();          // regions, and the strategies' plans for each: compiler/pipeline.cpp
  RaceRecord record = race(planning);  // the most promising plans, on the GPU: race.cpp
  Tuned tuned = build_and_verify(planning, record);

  // A wrong strategy should cost speed, and not the result.
  while (tuned.verdict.outcome() == Verdict::Outcome::Rejected) {
    const std::optional<std::string> safer = retreat(planning);
    if (!safer) break;
    options_.report("the tuned kernels were rejected; trying " + *safer);
    if (options_.on_retreat) options_.on_retreat();
    Tuned next = build_and_verify(planning, {});
    if (!next.verdict.accepted()) continue;
    next.verdict.warnings.push_back(
        fmt::format("these are {}, as the tuned ones were rejected: {}", *safer, tuned.verdict.reason()));
    record.candidates.push_back(as_candidate("tuned program", std::exchange(tuned, std::move(next))));
  }

  record.candidates.push_back(as_candidate("whole program", tuned));
  if (const std::optional<Store::Run> stored = stored_as()) record_run(*stored, record.candidates, options_);
  if (key && tuned.verdict.accepted()) keep_program(*device_, options_, *key, tuned);
  return tuned;
}

Tuned Job::build_and_verify(const Planning& planning, const RaceRecord& race) {
  Tuned tuned = build(planning);
  tuned.regions = regions_of(planning, race);
  options_.report("verifying");
  judge_ready_.get();
  tuned.verdict = verify(tuned, planning);
  tuned.verdict.problem = options_.problem;
  tuned.verdict.candidate = "compiler";
  return tuned;
}

Tuned Job::build(const Planning& planning) { return load_in_order(planning.schedule(), *device_, options_); }

Tuned load_schedule(const Schedule& schedule, Device& device, Sizing* sizing) {
  Executable executable = generate(schedule, device.target(), Sources::OneForEachKernel, sizing);
  return {to_text(schedule), device.load(compile(std::move(executable), device.compile_options()))};
}

Tuned load_in_order(Schedule schedule, Device& device, const TuneOptions& options) {
  if (options.expiring.empty()) return load_schedule(schedule, device);
  Executable executable = generate(schedule, device.target());
  const std::vector<int> order = order_for_memory(executable, options.expiring, options.least_leg_saving);
  schedule.launches = transformed(order, [&](int launch) { return schedule.launches[launch]; });
  executable.launches = transformed(order, [&](int launch) { return executable.launches[launch]; });
  plan_workspace(executable);
  return {to_text(schedule), device.load(compile(std::move(executable), device.compile_options()))};
}

}  // namespace warpsmith
