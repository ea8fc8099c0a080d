#include "tune/race.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/codegen/generate.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/value_ranges.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "compiler/strategy/attention/attention_form.h"
#include "ir/support/system.h"
#include "runtime/device/worker.h"
#include "tune/records.h"

namespace warpsmith {
namespace {

constexpr double kWorstEstimateRatio = 2.5;
constexpr double kTinyMicroseconds = 3;  // most of which is the launch
constexpr size_t kPlansCompiledAtOnce = 64;
constexpr double kDocuments = 8;

class Racer {
 public:
  Racer(Planning& planning, Device& device, const TuneOptions& options)
      : planning_(planning), device_(device), options_(options) {
    record_.tasks.resize(planning.tasks.size());
    for (const Planning::Task& task : planning.tasks) total_estimate_ += estimate_of(task);
  }

  RaceRecord run() {
    std::vector<size_t> order(planning_.tasks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t n) { return estimate_of(planning_.tasks[n]); });
    for (const size_t n : order) {
      if (device_.simulated() || options_.deterministic || recall(n) || out_of_time()) continue;
      enter(n);
      if (executables_.size() >= kPlansCompiledAtOnce) race_a_batch();
    }
    while (!entries_.empty() || compiling_.valid()) race_a_batch();
    return std::move(record_);
  }

  std::vector<Executable> entrants() {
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
      options_.report(fmt::format("compiling {} plans", executables_.size()));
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
      if (!times[n].microseconds || (result.microseconds && *result.microseconds <= *times[n].microseconds)) continue;
      result.microseconds = times[n].microseconds;
      task.chosen = n;
    }
    if (!result.microseconds) return;
    keep_winner(device_.target(), task.signature,
                {task.plans[task.chosen].key(), plans_to_time(task), *result.microseconds});
  }

  Planning& planning_;
  Device& device_;
  const TuneOptions& options_;
  const Elapsed elapsed_;
  double total_estimate_ = 0;
  RaceRecord record_;
  std::vector<Entry> entries_;
  std::vector<Executable> executables_;
  std::vector<Entry> compiling_entries_;
  std::future<std::vector<Compiled>> compiling_;
};

/// Masks drawn at random would leave no tile full and none empty, or no key live. So lengths are spread over the keys,
/// there are a few documents, and any other mask hides nothing.
void add_mask_rules(const Region& given, std::vector<InputRule>& by_tensor) {
  const Region region = strategy::as_attention_takes(given);
  const std::optional<strategy::AttentionForm> form = strategy::find_attention(region, /*approximate=*/true);
  if (!form) return;
  const Terms& terms = region.terms;
  const auto keys = static_cast<double>(region.columns[0].extent);
  for (const TermId mask : form->masks()) {
    const std::vector<TermId> parts = terms.needed_by({mask});
    for (const TermId id : parts) {
      if (terms[id].kind != Term::Kind::Load || by_tensor[terms[id].tensor].range) continue;
      InputRule& rule = by_tensor[terms[id].tensor];
      const auto same_tensor = [&](TermId other) { return terms[other].tensor == terms[id].tensor; };
      rule.ascending = is_integer(terms[id].dtype) && std::ranges::count_if(parts, same_tensor) > 1;
      if (rule.ascending) {
        rule.range = {0, kDocuments - 1};
      } else if (uses_any(terms[id].index, region.columns)) {
        rule.range = is_float(terms[id].dtype) ? InputRule::Range{0, 0} : InputRule::Range{1, 1};
      } else if (is_integer(terms[id].dtype) && size_of(terms[id].dtype) >= 4) {
        rule.range = {std::floor(keys / 8), keys};
      }
    }
  }
}

/// For a value with a position or a number added, as the length of a cache has: the value, and the most that is added.
std::optional<std::pair<TermId, int64_t>> shifted(const Terms& terms, const Term& sum) {
  if (sum.kind != Term::Kind::Apply || sum.op != Op::Add || is_float(sum.dtype)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term& added = terms[sum.operands[side]];
    if (added.kind > Term::Kind::Iota || added.index.is_sized()) continue;
    const Range range = (added.index + added.value.integer).range();
    if (range.low >= 0 && terms[sum.operands[1 - side]].kind == Term::Kind::Load)
      return std::pair(sum.operands[1 - side], range.high);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<InputRule>> rules_for(const Region& region) {
  std::vector<InputRule> by_tensor(region.tensors.size());
  const std::vector<Range> ranges = value_ranges(region.terms);
  for (TermId id = 0; id < region.terms.size(); ++id) {
    const Term& lookup = region.terms[id];
    if (lookup.kind != Term::Kind::Lookup) continue;
    const Range values = ranges[lookup.operands[0]];
    const bool is_safe = values.low >= 0 && values.high < lookup.bound.range().low;  // as a sorted key's place is
    int64_t highest = usual(lookup.bound) - 1;
    for (std::vector<TermId> pending = lookup.operands; !pending.empty();) {
      const Term& term = region.terms[pending.back()];
      pending.pop_back();
      if (term.dtype == DType::Bool && lookup.bound.range().low > 1) continue;
      if (term.kind == Term::Kind::Load) {
        auto& range = by_tensor[term.tensor].range;
        range = {0, std::min(range ? range->high : 1e18, static_cast<double>(highest))};
      } else if (const auto shift = shifted(region.terms, term); shift && shift->second <= highest) {
        pending.push_back(shift->first);
        highest -= shift->second;
      } else if (term.kind == Term::Kind::Apply && term.op == Op::Where) {
        // The usual one wraps a negative index by adding the size, which does nothing to these.
        std::ranges::copy_if(std::span(term.operands).subspan(1), std::back_inserter(pending), [&](TermId branch) {
          return region.terms[branch].kind != Term::Kind::Apply || region.terms[branch].op != Op::Add;
        });
      } else if (term.kind == Term::Kind::Apply &&
                 (converts(term.op) || term.op == Op::Maximum || term.op == Op::Minimum)) {
        pending.insert(pending.end(), term.operands.begin(), term.operands.end());
      } else if (term.kind == Term::Kind::Apply && (term.op == Op::FloorDiv || term.op == Op::Remainder) &&
                 region.terms[term.operands[1]].value.integer > 0) {
        pending.push_back(term.operands[0]);
      } else if (term.kind == Term::Kind::Apply ||
                 (term.kind == Term::Kind::Iota && (term.index.is_sized() || lookup.bound.is_sized()))) {
        // A position may pass the end of its table at sizes that no caller uses.
        if (!is_safe) return std::nullopt;
      }
    }
  }
  if (const std::optional<RaggedSpan> span = ragged_span(region)) {
    const Term& offsets = region.terms[region.terms[span->start].operands[0]];
    if (offsets.kind != Term::Kind::Load) return std::nullopt;
    by_tensor[offsets.tensor].ascending = true;
  }
  add_mask_rules(region, by_tensor);
  std::vector<InputRule> rules;
  for (int tensor = 0; tensor < std::ssize(by_tensor); ++tensor) {
    if (!region.writes(tensor)) rules.push_back(by_tensor[tensor]);
  }
  return rules;
}

std::future<void> warm_up(Device& device, bool with_worker) {
  if (device.simulated()) return std::async(std::launch::deferred, [] {});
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
