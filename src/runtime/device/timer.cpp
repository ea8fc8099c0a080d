#include "runtime/device/timer.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

/// Long enough that the resolution of events does not matter.
constexpr double kSampleMicroseconds = 500;
/// A kernel that runs this long gains little from L2, and needs no warming up.
constexpr double kLongMicroseconds = 5000;
/// One call of this length is sample enough.
constexpr double kLongestRepeated = 20 * kLongMicroseconds;
/// Roughly the GPU time spent on each contender that stays in to the end.
constexpr double kContenderMicroseconds = 12000;
/// What its launch may add to the time of a lone call.
constexpr double kLaunchMicroseconds = 100;
constexpr double kMostWarmCalls = 40;
constexpr double kMostRepeats = 20;
constexpr double kFewestRounds = 3;
constexpr double kMostRounds = 15;

/// How much slower than the best a contender may be and stay in, once it has this many samples.
double allowed_ratio(int samples) { return samples >= 5 ? 1.04 : 1.15; }

Measurement rough_time(const Contender& contender, const std::function<void()>& starting) {
  try {
    const std::function<double()> once = contender({});
    starting();
    const double first = once();
    if (first >= kLongestRepeated) return {.microseconds = first, .rounds = 1};
    starting();
    return {.microseconds = std::min(first, once()), .rounds = 1};
  } catch (const KernelFault&) {
    throw;
  } catch (const Error& error) {
    return {error.what()};
  }
}

Burst burst_for(double own, double best, int sets) {
  if (sets == 1) {
    return {.calls = static_cast<int>(std::clamp(std::ceil(kSampleMicroseconds / own), 1.0, kMostWarmCalls)),
            .led_in = own < kLongMicroseconds};
  }
  // The same for every contender, so that the gaps between graphs weigh the same on each.
  const int calls = static_cast<int>(std::clamp<double>(kLongMicroseconds / best, 1, sets));
  return {.calls = calls,
          .repeats = static_cast<int>(std::clamp(std::ceil(kSampleMicroseconds / (best * calls)), 1.0, kMostRepeats)),
          .led_in = best < kLongMicroseconds};
}

}  // namespace

std::vector<Measurement> time_in_turn(std::span<const Contender> contenders, const TimerOptions& options) {
  const auto starting = [&](size_t c) { options.starting ? options.starting(c) : void(); };
  std::vector<Measurement> results;
  double best = INFINITY;
  for (size_t c = 0; c < contenders.size(); ++c) {
    results.push_back(rough_time(contenders[c], [&] { starting(c); }));
    best = std::min(best, results[c].microseconds.value_or(INFINITY));
  }
  if (options.only_the_fastest ? best > kLongestRepeated : std::isinf(best)) return results;

  struct Runner {
    size_t place;
    int calls;
    std::function<double()> sample;
    std::vector<double> samples;
  };
  std::vector<Runner> running;
  for (size_t c = 0; c < contenders.size(); ++c) {
    const std::optional<double> own = results[c].microseconds;
    if (!own || (options.only_the_fastest && *own > 2 * best + kLaunchMicroseconds)) continue;
    starting(c);
    Burst burst = burst_for(*own, best, options.sets);
    burst.in_graph = burst.calls > 1 || options.captures_long_calls;
    running.push_back({c, burst.calls * burst.repeats, contenders[c](burst)});
  }
  const Burst usual = burst_for(best, best, options.sets);
  const double round_microseconds = best * usual.calls * (usual.repeats + 1);
  const int rounds =
      static_cast<int>(std::clamp(kContenderMicroseconds / round_microseconds, kFewestRounds, kMostRounds));
  for (int round = 1; round <= rounds; ++round) {
    double leader = INFINITY;
    for (Runner& runner : running) {
      starting(runner.place);
      runner.samples.push_back(runner.sample() / runner.calls);
      results[runner.place] = {.microseconds = median(runner.samples), .rounds = round};
      leader = std::min(leader, median(runner.samples));
    }
    // By its best sample, so that one disturbed round drops nobody.
    std::erase_if(running, [&](const Runner& runner) {
      return round > 1 && std::ranges::min(runner.samples) > allowed_ratio(round) * leader;
    });
  }
  return results;
}

Contender contender(Stopwatch& stopwatch, std::function<void(Stream, int set)> call) {
  return [&stopwatch, call = std::move(call)](const Burst& burst) -> std::function<double()> {
    const auto next_set = std::make_shared<int>(0);
    StreamWork calls = [call, burst, next_set](Stream stream) {
      for (int n = 0; n < burst.calls; ++n) call(stream, (*next_set)++);
    };
    if (burst.in_graph) calls = stopwatch.capture(calls);
    const StreamWork whole = [calls, burst](Stream stream) {
      for (int n = 0; n < burst.repeats; ++n) calls(stream);
    };
    return [&stopwatch, whole, lead_in = burst.led_in ? calls : nullptr] {
      return stopwatch.microseconds(whole, lead_in);
    };
  };
}

std::vector<double> time_warm(Device& gpu, std::span<const StreamWork> works, bool captures_long_calls) {
  gpu.synchronize();
  const auto stopwatch = gpu.stopwatch();
  std::vector<Contender> contenders;
  for (const StreamWork& work : works)
    contenders.push_back(contender(*stopwatch, [&work](Stream stream, int /*set*/) { work(stream); }));
  std::vector<double> times;
  for (const Measurement& each :
       time_in_turn(contenders, {.only_the_fastest = false, .captures_long_calls = captures_long_calls})) {
    if (!each.microseconds) throw Undecided(each.failure);
    times.push_back(*each.microseconds);
  }
  return times;
}

double median(std::vector<double> values) {
  ensure(!values.empty(), "the median of nothing");
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace warpsmith
