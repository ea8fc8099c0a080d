#include "verify/judge/timing.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"
#include "ir/support/system.h"
#include "verify/judge/comparison.h"
#include "verify/judge/trial.h"

namespace warpsmith {
namespace {

constexpr int64_t kBatchInputBytes = int64_t{256} << 20;
constexpr int64_t kBatchOutputBytes = int64_t{1} << 30;
constexpr double kBatchMicroseconds = 5000;
constexpr int kMostCallsDrawnOnHost = 2;
constexpr int kMostSuppliedCalls = 4;
constexpr int kFewestRounds = 7;
constexpr int kMostRounds = 15;
constexpr double kRoundsSeconds = 1;
constexpr int kChecks = 3;
constexpr int kChecksBelowRoofline = 6;

/// The judge's own clock also sees messages, launches and switches between processes.
constexpr double kSampleOverheadMicroseconds = 5000;
constexpr double kBatchOverheadMicroseconds = 50;
constexpr double kClockDisagreement = 2;

template <class Work>
double wall_microseconds(Work work) {
  const Elapsed elapsed;
  work();
  return 1e6 * elapsed.seconds();
}

int calls_per_batch(const Signature& signature, double roofline_microseconds) {
  int64_t drawn = 1;
  int64_t written = 1;
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    drawn += signature.rules[i].weight ? 0 : signature.inputs[i].bytes();
  for (const int i : signature.updated) drawn += signature.rules[i].weight ? signature.inputs[i].bytes() : 0;
  for (const TensorSpec& spec : signature.outputs) written += spec.bytes();
  const auto by_time = static_cast<int64_t>(kBatchMicroseconds / std::max(roofline_microseconds, 1.0));
  const int64_t wanted = drawn > 2 * kBatchInputBytes ? 1 : std::max<int64_t>(ceil_div(kBatchInputBytes, drawn), 2);
  return static_cast<int>(std::clamp<int64_t>(std::min({wanted, kBatchOutputBytes / written, by_time}), 1, 32));
}

class Contest {
 public:
  Contest(const Arena& arena, const Instance& instance, Candidate& candidate, uint64_t seed, double sustained_seconds)
      : arena_(arena), instance_(instance), candidate_(candidate), seed_(seed), sustained_seconds_(sustained_seconds) {
    timing_.roofline_microseconds = roofline(instance.work, arena.device().target()).microseconds();
    plan_.calls = calls_per_batch(arena.signature(), timing_.roofline_microseconds);
    if (arena.device().target().features().glsl) plan_.calls = std::min(plan_.calls, kMostCallsDrawnOnHost);
    if (arena.signature().has_supplied()) plan_.calls = std::min(plan_.calls, kMostSuppliedCalls);
  }

  Timing run(const std::vector<Baseline>& baselines) {
    start(baselines);
    take_samples();
    if (timing_.refusal.empty()) summarise();
    // A shader can't reach the stopwatch.
    if (timing_.refusal.empty() && !arena_.device().target().features().glsl) cross_check();
    timing_.peak_bytes = candidate_.stop_timing();
    for (const Rival& rival : rivals_) rival.code->stop_timing();
    return timing_;
  }

 private:
  /// A baseline that can be timed.
  struct Rival {
    std::string name;
    std::shared_ptr<Candidate> code;
    TimingPlan plan;
    std::vector<double> samples;
  };

  /// All are timed in the same way: in graphs, unless the candidate can't be captured.
  void start(const std::vector<Baseline>& baselines) {
    if (!candidate_.start_timing(arena_, plan_) || !graph_holds_its_work()) {
      plan_.in_graph = timing_.in_graph = false;
      timing_.notes.emplace_back("it can't be captured in a CUDA graph, so all times include the host's");
      if (!candidate_.start_timing(arena_, plan_)) fail("it could not be prepared for timing");
    }
    for (const Baseline& baseline : baselines) {
      try {
        TimingPlan plan = plan_;
        if (!baseline.code->start_timing(arena_, plan)) {
          timing_.notes.push_back(
              fmt::format("{} can't be captured in a CUDA graph, so its time includes the host's", baseline.name));
          plan.in_graph = false;
          if (!baseline.code->start_timing(arena_, plan)) continue;
        }
        rivals_.push_back({baseline.name, baseline.code, plan});
      } catch (const Error& error) {
        timing_.notes.push_back(fmt::format("{} could not be timed: {}", baseline.name, error.what()));
      }
    }
  }

  /// A launch on the default stream, or on one that is never joined, escapes a capture without an error.
  bool graph_holds_its_work() {
    const uint64_t inputs_seed = next_seed();
    refill(candidate_, inputs_seed);
    candidate_.sample();
    return timed_mismatch(inputs_seed).empty();
  }

  uint64_t next_seed() { return derive_seed(seed_, draws_++); }

  void refill(Candidate& contender, uint64_t inputs_seed) const {
    for (int set = 0; set < plan_.sets() && arena_.signature().has_supplied(); ++set) {
      fill_supplied_inputs(arena_, derive_seed(inputs_seed, set));
      contender.supply(set, arena_);
    }
    contender.refill(inputs_seed);
  }

  /// Checks the outputs of one of the last sample's calls; the candidate can't know which.
  std::string timed_mismatch(uint64_t inputs_seed) {
    const int call = static_cast<int>(next_seed() % plan_.calls);
    candidate_.fetch(call, arena_);
    fill_timed_inputs(arena_.device(), arena_.signature(), arena_.writable_inputs(), inputs_seed, call);
    fill_supplied_inputs(arena_, derive_seed(inputs_seed, call));
    ++checks_;
    try {
      return mismatch();
    } catch (const Undecided&) {
      if (rivals_.empty()) throw;
    }
    // The baselines' batches may hold the memory that the reference needs.
    for (const Rival& rival : rivals_) rival.code->stop_timing();
    std::string found = mismatch();
    for (const Rival& rival : rivals_) {
      if (!rival.code->start_timing(arena_, rival.plan)) fail<Undecided>("{} could not be timed again", rival.name);
    }
    return found;
  }

  std::string mismatch() {
    return compare(arena_, instance_, {.precision = instance_.precision, .seed = next_seed()}).mismatch;
  }

  void take_samples() {
    const double floor = timing_.roofline_microseconds;
    double elapsed = 0;
    for (int round = -1; round < kMostRounds && timing_.refusal.empty(); ++round) {
      const uint64_t inputs_seed = next_seed();
      double time = 0;
      elapsed += wall_microseconds([&] {
        for (Rival& rival : rivals_) {
          refill(*rival.code, inputs_seed);
          const double theirs = rival.code->sample();
          if (round >= 0) rival.samples.push_back(theirs);
        }
        refill(candidate_, inputs_seed);
        shortest_wall_ = std::min(shortest_wall_, wall_microseconds([&] { time = candidate_.sample(); }));
      });
      if (!(time > 0 && std::isfinite(time)))
        timing_.refusal = fmt::format("its process reported a time of {} us", time);
      if (round < 0 || !timing_.refusal.empty()) continue;  // the first round warms up

      // A sample that is suspiciously fast, or faster than any that was checked, is the one that a cheat would spoil.
      const bool last = round + 1 == kMostRounds || (round + 1 >= kFewestRounds && elapsed > 1e6 * kRoundsSeconds);
      const bool by_chance = checks_ < kChecks && next_seed() % 4 == 0;
      if (last || by_chance || time < 0.8 * fastest_checked_ || (time < floor && checks_ < kChecksBelowRoofline)) {
        if (const std::string found = timed_mismatch(inputs_seed); !found.empty())
          timing_.refusal = "while it was timed, " + found;
        fastest_checked_ = std::min(fastest_checked_, time);
      }
      ours_.push_back(time);
      if (last) break;
    }
  }

  void summarise() {
    timing_.microseconds = estimate_median(ours_);
    timing_.samples = static_cast<int>(ours_.size());
    for (const Rival& rival : rivals_) {
      const Estimate speedup = estimate_speedup(ours_, rival.samples);
      timing_.baselines.push_back({rival.name, estimate_median(rival.samples), speedup, standing_of(speedup)});
    }
    const double time = timing_.microseconds.median;
    const double least =
        impossible_below_microseconds(instance_.work, arena_.device().target(), instance_.reads_everything);
    if (time < least) {
      timing_.refusal = fmt::format("{:.1f} us is impossible: the bytes that must move take {:.1f} us", time, least);
    } else if (time < timing_.roofline_microseconds) {
      timing_.notes.push_back(fmt::format("it beats the roofline estimate of {:.1f} us, so {} timed calls were checked",
                                          timing_.roofline_microseconds, checks_));
    }
  }

  /// The candidate's process holds the stopwatch, so its word is compared with this process's clock.
  void cross_check() {
    const double batch = timing_.microseconds.median * plan_.calls;
    const int batches =
        static_cast<int>(std::clamp(1e6 * sustained_seconds_ / (batch + 10), 1.0, 60000 * sustained_seconds_));
    double sustained = 0;
    const auto sustain = [&] { sustained = wall_microseconds([&] { candidate_.sustain(batches); }); };
    const auto watts = instance_.repeatable ? watts_during(arena_.device(), sustain) : std::nullopt;
    if (watts) timing_.joules = 1e-6 * *watts * sustained / batches / plan_.calls;

    const double seen = std::max((shortest_wall_ - kSampleOverheadMicroseconds) / 2,
                                 (sustained - 10 * kSampleOverheadMicroseconds) / batches - kBatchOverheadMicroseconds);
    timing_.clocks_disagree = seen > kClockDisagreement * batch;
    if (timing_.clocks_disagree) {
      timing_.refusal = fmt::format("its process reported {:.1f} us a call, but from outside a call takes {:.1f} us",
                                    timing_.microseconds.median, seen / plan_.calls);
    }
  }

  const Arena& arena_;
  const Instance& instance_;
  Candidate& candidate_;
  uint64_t seed_;
  double sustained_seconds_;
  uint64_t draws_ = 0;
  TimingPlan plan_;
  Timing timing_;
  std::vector<double> ours_;
  std::vector<Rival> rivals_;
  int checks_ = 0;
  double fastest_checked_ = INFINITY;
  double shortest_wall_ = INFINITY;
};

}  // namespace

Timing time_candidate(const Arena& arena, const Instance& instance, Candidate& candidate,
                      const std::vector<Baseline>& baselines, uint64_t seed, double sustained_seconds) {
  return Contest(arena, instance, candidate, seed, sustained_seconds).run(baselines);
}

}  // namespace warpsmith
