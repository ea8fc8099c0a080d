#include "tune/race.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <numeric>
#include <utility>

#include "compiler/codegen/generate.h"
#include "compiler/fuse/ragged.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/error.h"
#include "runtime/device/cache.h"
#include "runtime/device/worker.h"

namespace warpsmith {
namespace {

constexpr int kWinnerVersion = 2;
constexpr double kWorstEstimateRatio = 2.5;
constexpr double kTinyMicroseconds = 3;  // most of which is the launch
constexpr size_t kPlansCompiledAtOnce = 64;

class Racer {
 public:
  Racer(Planning& planning, Device& device, const TuneOptions& options)
      : planning_(planning), device_(device), options_(options) {
    for (const Planning::Task& task : planning.tasks) total_estimate_ += estimate_of(task);
  }

  RaceRecord run() {
    for (const Planning::Task& task : planning_.tasks) record_.tasks.push_back({summary(planning_.region(task))});
    std::vector<size_t> order(planning_.tasks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t n) { return estimate_of(planning_.tasks[n]); });
    for (const size_t n : order) {
      if (device_.simulated() || options_.deterministic || recall(n) || out_of_time()) continue;
      enter(n);
      if (executables_.size() >= kPlansCompiledAtOnce) race_a_batch();
    }
    while (!entries_.empty() || compiling_.valid()) race_a_batch();
    for (size_t n = 0; n < planning_.tasks.size(); ++n) {
      const Plan& plan = planning_.tasks[n].plans[planning_.tasks[n].chosen];
      record_.tasks[n].plan = plan.description();
      record_.tasks[n].estimate = plan.estimate;
    }
    return std::move(record_);
  }

  std::vector<Executable> entrants() {
    record_.tasks.resize(planning_.tasks.size());
    for (size_t n = 0; n < planning_.tasks.size(); ++n) {
      if (!device_.simulated() && !recall(n)) enter(n);
    }
    return std::move(executables_);
  }

 private:
  struct Entry {
    size_t task;
    size_t plans;
    std::vector<InputRule> rules;
  };

  bool out_of_time() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count() > options_.budget_seconds;
  }

  static double estimate_of(const Planning::Task& task) { return task.plans[0].estimate * task.count; }

  /// The best of n plans is about 1/n of a tenth from the best of all, so a share of the time earns its square root.
  int plans_to_time(const Planning::Task& task) const {
    const double share = options_.spares_small_regions ? estimate_of(task) / total_estimate_ : 1;
    return static_cast<int>(options_.plans_per_region * std::min(1.0, std::sqrt(2 * share)));
  }

  std::string key_of(const Planning::Task& task) const {
    return fmt::format("{} {} {}\n{}", kWinnerVersion, device_.target().name, compiler_version(), task.signature);
  }

  /// Takes the winner of an earlier race for the same region, in any graph, unless this one would be larger.
  bool recall(size_t n) {
    Planning::Task& task = planning_.tasks[n];
    const std::string winner = cache_.get("plans", key_of(task)).value_or("");
    const size_t line_end = winner.find('\n');
    const auto plan = std::ranges::find(task.plans, winner.substr(0, line_end), &Plan::key);
    if (line_end == std::string::npos || plan == task.plans.end()) return false;
    char* rest = nullptr;
    if (std::strtol(winner.c_str() + line_end, &rest, 10) < plans_to_time(task)) return false;
    task.chosen = plan - task.plans.begin();
    record_.tasks[n].microseconds = std::strtod(rest, nullptr);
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
    for (size_t plan = 0; plan < plans; ++plan) {
      executables_.push_back(generate(stand_alone(planning_.region(task), task.plans[plan]), device_.target()));
    }
    entries_.push_back({n, plans, std::move(*rules)});
  }

  /// Races the last batch while the plans entered since then compile.
  void race_a_batch() {
    const std::vector<Compiled> compiled = compiling_.valid() ? compiling_.get() : std::vector<Compiled>();
    const std::vector<Entry> batch = std::exchange(compiling_entries_, std::exchange(entries_, {}));
    if (!compiling_entries_.empty()) {
      report(fmt::format("compiling {} plans", executables_.size()));
      compiling_ =
          std::async(std::launch::async, compile_all, std::exchange(executables_, {}), device_.compile_options());
    }
    std::span<const Compiled> rest = compiled;
    for (const Entry& entry : batch) {
      if (!out_of_time()) race(entry, rest.first(entry.plans));
      rest = rest.subspan(entry.plans);
    }
  }

  void race(const Entry& entry, std::span<const Compiled> candidates) {
    Planning::Task& task = planning_.tasks[entry.task];
    TunedRegion& result = record_.tasks[entry.task];
    report(fmt::format("timing {} plans for the {}", candidates.size(), result.summary));
    std::vector<Measurement> times;
    try {
      times = Worker::shared(device_.name()).race(candidates, {entry.rules});
    } catch (const Undecided& error) {
      return report(fmt::format("not timed, so the cost model chooses: {}", error.what()));
    }
    result.plans_tried = static_cast<int>(times.size());
    for (size_t n = 0; n < times.size(); ++n) {
      const Plan& plan = task.plans[n];
      record_.candidates.push_back({plan.description(), "schedule", to_text(stand_alone(planning_.region(task), plan)),
                                    times[n].failure, times[n].microseconds, plan.estimate});
      if (!times[n].microseconds || (result.microseconds && *result.microseconds <= *times[n].microseconds)) continue;
      result.microseconds = times[n].microseconds;
      task.chosen = n;
    }
    if (!result.microseconds) return;
    cache_.put("plans", key_of(task),
               fmt::format("{}\n{} {}", task.plans[task.chosen].key(), plans_to_time(task), *result.microseconds));
  }

  void report(const std::string& line) const {
    if (options_.progress) options_.progress(line);
  }

  Planning& planning_;
  Device& device_;
  const TuneOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const Cache cache_;
  double total_estimate_ = 0;
  RaceRecord record_;
  std::vector<Entry> entries_;
  std::vector<Executable> executables_;
  std::vector<Entry> compiling_entries_;
  std::future<std::vector<Compiled>> compiling_;
};

}  // namespace

std::optional<std::vector<InputRule>> rules_for(const Region& region) {
  std::vector<InputRule> by_tensor(region.tensors.size());
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& lookup = region.terms[id];
    if (lookup.kind != Term::Kind::Lookup) continue;
    for (std::vector<TermId> pending = lookup.operands; !pending.empty();) {
      const Term& term = region.terms[pending.back()];
      pending.pop_back();
      if (term.kind == Term::Kind::Load) {
        auto& range = by_tensor[term.tensor].range;
        range = {0, std::min(range ? range->high : 1e18, static_cast<double>(usual(lookup.bound) - 1))};
      } else if (term.kind == Term::Kind::Apply && term.op == Op::Where) {
        // The usual one wraps a negative index by adding the size, which does nothing to these.
        std::ranges::copy_if(std::span(term.operands).subspan(1), std::back_inserter(pending), [&](TermId branch) {
          return region.terms[branch].kind != Term::Kind::Apply || region.terms[branch].op != Op::Add;
        });
      } else if (term.kind == Term::Kind::Apply &&
                 (converts(term.op) || term.op == Op::Maximum || term.op == Op::Minimum)) {
        pending.insert(pending.end(), term.operands.begin(), term.operands.end());
      } else if (term.kind == Term::Kind::Apply ||
                 (term.kind == Term::Kind::Iota && (term.index.is_sized() || lookup.bound.is_sized()))) {
        return std::nullopt;  // a position may pass the end of its table at sizes that no caller uses
      }
    }
  }
  if (const std::optional<RaggedSpan> span = ragged_span(region)) {
    const Term& offsets = region.terms[region.terms[span->start].operands[0]];
    if (offsets.kind != Term::Kind::Load) return std::nullopt;
    by_tensor[offsets.tensor].ascending = true;
  }
  std::vector<InputRule> rules;
  for (int tensor = 0; tensor < std::ssize(by_tensor); ++tensor) {
    if (!region.writes(tensor)) rules.push_back(by_tensor[tensor]);
  }
  return rules;
}

RaceRecord race_plans(Planning& planning, Device& device, const TuneOptions& options) {
  return Racer(planning, device, options).run();
}

std::vector<Executable> plans_to_race(Planning& planning, Device& device, const TuneOptions& options) {
  return Racer(planning, device, options).entrants();
}

}  // namespace warpsmith
