#include "tune/race.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>
#include <utility>

#include "compiler/codegen/generate.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/parallel.h"
#include "ir/support/ranges.h"
#include "ir/support/system.h"
#include "runtime/device/compilation.h"
#include "runtime/device/worker.h"
#include "tune/race_inputs.h"
#include "tune/records.h"

namespace warpsmith {
namespace {

constexpr double kWorstEstimateRatio = 2.5;
constexpr double kTinyMicroseconds = 3;  // most of which is the launch
// A GEMM that runs this long, and this many times as long as its bytes take, holds a card at its power limit.
constexpr double kPowerLimitedMicroseconds = 50;
constexpr double kPowerLimitedRatio = 2;
// Run alone for 300 ms on an H200, tilings that tie in a race take about this power of their estimates.
constexpr double kEnergyExponent = 0.3;
constexpr double kNearTie = 1.06;

class Racer {
 public:
  Racer(Planning& planning, Device& device, const TuneOptions& options)
      : planning_(planning), device_(device), options_(options) {
    record_.tasks.resize(planning.tasks.size());
  }

  RaceRecord run() {
    std::vector<size_t> order(planning_.tasks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t n) { return estimate_of(planning_.tasks[n]); });
    if (!device_.is_timed() || options_.deterministic) return std::move(record_);
    for (const size_t n : order) {
      if (!recall(n) && !out_of_time()) enter(n);
    }
    if (!entries_.empty()) race_as_compiled();
    return std::move(record_);
  }

  std::vector<Executable> entrants() {
    for (size_t n = 0; n < planning_.tasks.size(); ++n) {
      if (device_.is_timed() && !recall(n)) enter(n);
    }
    return generated();
  }

 private:
  struct Entry {
    size_t task;
    size_t plans;
    std::vector<InputRule> rules;
  };

  bool out_of_time() const { return elapsed_.seconds() > options_.budget_seconds; }

  static double estimate_of(const Planning::Task& task) { return task.plans[0].estimate * task.count; }

  /// The best of n plans is about 1/n of a tenth from the best of all, so a share of the time earns its square root.
  int plans_to_time(const Planning::Task& task) const {
    const double share = options_.spares_small_regions ? estimate_of(task) / total_estimate_ : 1;
    return static_cast<int>(options_.plans_per_region * std::min(1.0, std::sqrt(2 * share)));
  }

  /// Takes the winner of an earlier race for the same region, in any graph, unless this one would be larger.
  bool recall(size_t n) {
    Planning::Task& task = planning_.tasks[n];
    const std::optional<Winner> winner = recall_winner(device_.target(), task.signature);
    if (!winner || winner->entrants < plans_to_time(task)) return false;
    const auto plan = std::ranges::find(task.plans, winner->name, &Plan::key);
    if (plan == task.plans.end()) return false;
    task.chosen = plan - task.plans.begin();
    record_.tasks[n].microseconds = winner->microseconds;
    return true;
  }

  void enter(size_t n) {
    const Planning::Task& task = planning_.tasks[n];
    const double best = task.plans[0].estimate;
    const auto promising = std::ranges::count_if(
        task.plans, [&](const Plan& plan) { return plan.estimate <= best * kWorstEstimateRatio; });
    const size_t plans = std::min<size_t>(promising, plans_to_time(task));
    std::optional<std::vector<InputRule>> rules = rules_for(planning_.region(task));
    if (plans < 2 || best < kTinyMicroseconds || !rules) return;
    for (size_t plan = 0; plan < plans; ++plan) queue_.emplace_back(n, plan);
    entries_.push_back({n, plans, std::move(*rules)});
  }

  std::vector<Executable> generated() const {
    std::vector<Executable> executables(queue_.size());
    parallel_for(queue_.size(), [&](size_t n) {
      const Planning::Task& task = planning_.tasks[queue_[n].first];
      executables[n] = generate(stand_alone(planning_.region(task), task.plans[queue_[n].second]), device_.target());
    });
    return executables;
  }

  /// Each race starts as soon as its plans are compiled. The plans that need no race come last, and fill the cache
  /// while the last races run.
  void race_as_compiled() {
    options_.report(fmt::format("compiling {} plans", queue_.size()));
    for (size_t n = 0; n < planning_.tasks.size(); ++n) {
      if (std::ranges::count(entries_, n, &Entry::task) == 0) queue_.emplace_back(n, planning_.tasks[n].chosen);
    }
    // A worker that had to wait for a core would leave gaps between its launches.
    const size_t cores = std::thread::hardware_concurrency();
    const size_t threads = planning_.tasks.size() > 1 && cores > 1 ? cores - 1 : cores;
    Compilation compilation(generated(), device_.compile_options());
    const std::jthread compiling([&](const std::stop_token& stop) { compilation.run(threads, stop); });
    size_t next = 0;
    for (const Entry& entry : entries_) {
      std::vector<Compiled> candidates;
      while (candidates.size() < entry.plans && !out_of_time())
        candidates.push_back(compilation.take_with_error(next++));
      if (out_of_time()) return;
      race(entry, candidates);
    }
  }

  void race(const Entry& entry, std::span<const Compiled> candidates) {
    Planning::Task& task = planning_.tasks[entry.task];
    RaceRecord::Task& result = record_.tasks[entry.task];
    options_.report(fmt::format("timing {} plans for the {}", candidates.size(), summary(planning_.region(task))));
    std::vector<Measurement> times;
    try {
      times = Worker::shared(device_.name()).race(candidates, {entry.rules});
    } catch (const Undecided& error) {
      return options_.report(fmt::format("not timed, so the cost model chooses: {}", error.what()));
    }
    result.plans_tried = static_cast<int>(times.size());
    for (size_t n = 0; n < times.size(); ++n) {
      const Plan& plan = task.plans[n];
      record_.candidates.push_back({plan.description(), "schedule", to_text(stand_alone(planning_.region(task), plan)),
                                    times[n].failure, times[n].microseconds, plan.estimate});
    }
    const std::optional<size_t> winner = winner_of(planning_.region(task), task.plans, times, device_.target());
    if (!winner) return;
    task.chosen = *winner;
    result.microseconds = times[*winner].microseconds;
    keep_winner(device_.target(), task.signature,
                {task.plans[task.chosen].key(), plans_to_time(task), *result.microseconds});
  }

  Planning& planning_;
  Device& device_;
  const TuneOptions& options_;
  const Elapsed elapsed_;
  const double total_estimate_ = std::max(planning_.estimate(), planning_.whole_estimate);
  RaceRecord record_;
  std::vector<Entry> entries_;
  std::vector<std::pair<size_t, size_t>> queue_;  // a task, and one of its plans to compile
};

}  // namespace

std::optional<size_t> winner_of(const Region& region, const std::vector<Plan>& plans,
                                std::span<const Measurement> times, const Target& target) {
  const auto time_of = [&](size_t n) { return times[n].microseconds.value_or(INFINITY); };
  std::vector<size_t> places(times.size());
  std::iota(places.begin(), places.end(), 0);
  const auto fastest = std::ranges::min_element(places, {}, time_of);
  if (fastest == places.end() || !times[*fastest].microseconds) return std::nullopt;
  const double memory =
      1e6 * static_cast<double>(sum_over(region.tensors, &TensorSpec::bytes)) / target.bytes_per_second;
  if (!has_gemm(region) || time_of(*fastest) < std::max(kPowerLimitedMicroseconds, kPowerLimitedRatio * memory))
    return *fastest;
  const Plan& leader = plans[*fastest];
  return std::ranges::min(places, {}, [&](size_t n) {
    const bool is_alike = plans[n].strategy == leader.strategy && plans[n].steps.size() == leader.steps.size();
    const bool ties = is_alike && time_of(n) <= kNearTie * time_of(*fastest);
    return ties ? time_of(n) * std::pow(plans[n].estimate, kEnergyExponent) : INFINITY;
  });
}

std::future<void> warm_up(Device& device, bool with_worker) {
  if (!device.is_timed()) return std::async(std::launch::deferred, [] {});
  try {
    if (with_worker) Worker::shared(device.name());
  } catch (const Undecided&) {  // the first race says why
  }
  return std::async(std::launch::async, prepare_to_verify, std::ref(device));
}

std::vector<TunedRegion> regions_of(const Planning& planning, const RaceRecord& race) {
  std::vector<TunedRegion> tasks;
  for (const Planning::Task& task : planning.tasks) {
    const Plan& plan = task.plans[task.chosen];
    const RaceRecord::Task raced = race.tasks.empty() ? RaceRecord::Task{} : race.tasks[tasks.size()];
    tasks.push_back(
        {summary(planning.region(task)), plan.description(), raced.plans_tried, plan.estimate, raced.microseconds});
  }
  std::vector<TunedRegion> regions;
  for (const int task : planning.task_of_part) regions.push_back(tasks[task]);
  return regions;
}

RaceRecord race_plans(Planning& planning, Device& device, const TuneOptions& options) {
  return Racer(planning, device, options).run();
}

std::vector<Executable> plans_to_race(Planning& planning, Device& device, const TuneOptions& options) {
  return Racer(planning, device, options).entrants();
}

}  // namespace warpsmith
