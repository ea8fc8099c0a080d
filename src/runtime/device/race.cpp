#include "runtime/device/race.h"

#include <algorithm>
#include <cmath>

#include "ir/support/error.h"
#include "runtime/device/stopwatch.h"

namespace warpsmith {
namespace {

constexpr int64_t kRotatedBytes = int64_t{256} << 20;
constexpr int64_t kMostSets = 32;
constexpr int kMostRounds = 15;
/// Long enough that the resolution of events does not matter.
constexpr double kSampleMicroseconds = 500;
/// A kernel that runs this long gains little from L2, and needs no warming up.
constexpr double kLongMicroseconds = 5000;

int64_t padded_bytes(const TensorSpec& spec) { return ceil_div(spec.bytes() + spec.alignment % 16, 512) * 512; }

int64_t padded_bytes(const std::vector<TensorSpec>& specs) {
  int64_t total = 0;
  for (const TensorSpec& spec : specs) total += padded_bytes(spec);
  return total;
}

int64_t sets_for(int64_t bytes) {
  if (bytes >= kRotatedBytes) return 1;
  return std::clamp<int64_t>(ceil_div(kRotatedBytes, std::max<int64_t>(bytes, 1)), 2, kMostSets);
}

/// How much slower than the best a contender may be and stay in, once it has this many samples.
double allowed_ratio(int samples) { return samples >= 5 ? 1.04 : 1.15; }

class Race {
 public:
  Race(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
       const std::function<void(size_t)>& starting)
      : device_(device),
        candidates_(std::move(candidates)),
        options_(options),
        starting_(starting),
        sets_(device, candidates_[0].executable.inputs, candidates_[0].executable.outputs),
        results_(candidates_.size()),
        programs_(candidates_.size()) {
    const std::vector<TensorSpec>& inputs = candidates_[0].executable.inputs;
    for (size_t set = 0; set < sets_.count(); ++set) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (set == 0) {
          const InputRule rule = i < options.rules.size() ? options.rules[i] : InputRule{};
          random_fill(device, sets_.inputs(0)[i], inputs[i], rule, Pattern::Signed, i);
        } else {
          device.copy(sets_.inputs(set)[i], sets_.inputs(0)[i], inputs[i].bytes());
        }
      }
    }
    device.synchronize();
    if (!device.simulated()) stopwatch_.emplace(device);
  }

  std::vector<Measurement> run() {
    for (size_t c = 0; c < candidates_.size(); ++c) {
      starting_(c);
      try {
        probe(c);
      } catch (const KernelFault& fault) {
        if (!device_.simulated()) throw;
        results_[c] = {fault.what()};
      } catch (const Error& error) {
        results_[c] = {error.what()};
      }
    }
    if (stopwatch_) time_the_fastest();
    return results_;
  }

 private:
  void call(size_t c, size_t set, Stream stream) const { sets_.run(*programs_[c], set, workspace_.get(), stream); }

  /// Runs a candidate, and gives it a rough time that includes its launch.
  void probe(size_t c) {
    programs_[c] = device_.load(std::move(candidates_[c]));
    if (const int64_t bytes = programs_[c]->executable().workspace_bytes; bytes > workspace_bytes_) {
      workspace_ = device_.allocate(bytes);
      workspace_bytes_ = bytes;
    }
    if (!stopwatch_) return call(c, 0, nullptr);
    const auto once = [&](size_t set) {
      return stopwatch_->microseconds([&](Stream stream) { call(c, set, stream); });
    };
    double time = once(0);
    if (time < 20 * kLongMicroseconds) {
      starting_(c);
      time = std::min(time, once(1));
    }
    results_[c] = {.microseconds = time, .rounds = 1};
  }

  void time_the_fastest() {
    double best = INFINITY;
    for (const Measurement& result : results_) best = std::min(best, result.microseconds.value_or(INFINITY));
    if (best > 20 * kLongMicroseconds) return;
    // The same for every contender, so that the gaps between graphs weigh the same on each.
    const int calls = static_cast<int>(std::clamp<double>(kLongMicroseconds / best, 1, sets_.count()));
    const int repeats = static_cast<int>(std::clamp(std::ceil(kSampleMicroseconds / (best * calls)), 1.0, 20.0));
    const double round_seconds = 1e-6 * best * calls * (repeats + 1);
    const int rounds =
        static_cast<int>(std::clamp<double>(options_.seconds_per_candidate / round_seconds, 3, kMostRounds));

    std::vector<size_t> contenders;
    std::vector<StreamWork> graphs;
    for (size_t c = 0; c < results_.size(); ++c) {
      constexpr double kLaunchNoise = 100;
      if (results_[c].microseconds.value_or(INFINITY) > 2 * best + kLaunchNoise) continue;
      starting_(c);
      contenders.push_back(c);
      graphs.push_back(stopwatch_->capture([&](Stream stream) {
        for (int set = 0; set < calls; ++set) call(c, set, stream);
      }));
    }
    const auto samples = interleave(contenders.size(), rounds, [&](size_t k) {
      starting_(contenders[k]);
      const auto replays = [&](Stream stream) {
        for (int i = 0; i < repeats; ++i) graphs[k](stream);
      };
      return stopwatch_->microseconds(replays, best > kLongMicroseconds ? nullptr : graphs[k]) / (calls * repeats);
    });
    for (size_t k = 0; k < contenders.size(); ++k) {
      results_[contenders[k]] = {.microseconds = median(samples[k]), .rounds = static_cast<int>(samples[k].size())};
    }
  }

  Device& device_;
  std::vector<Compiled> candidates_;
  const RaceOptions& options_;
  const std::function<void(size_t)>& starting_;
  RotatingSets sets_;
  std::vector<Measurement> results_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::optional<Stopwatch> stopwatch_;
  Memory workspace_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace

double median(std::vector<double> values) {
  ensure(!values.empty(), "the median of nothing");
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<std::vector<double>> interleave(size_t count, int rounds, const std::function<double(size_t)>& sample) {
  std::vector<std::vector<double>> samples(count);
  std::vector<size_t> running;
  for (size_t k = 0; k < count; ++k) running.push_back(k);
  for (int round = 1; round <= rounds; ++round) {
    double best = INFINITY;
    for (const size_t k : running) {
      samples[k].push_back(sample(k));
      best = std::min(best, median(samples[k]));
    }
    // By its best sample, so that one disturbed round drops nobody.
    std::erase_if(running,
                  [&](size_t k) { return round > 1 && std::ranges::min(samples[k]) > allowed_ratio(round) * best; });
  }
  return samples;
}

RotatingSets::RotatingSets(Device& device, const std::vector<TensorSpec>& inputs,
                           const std::vector<TensorSpec>& outputs) {
  inputs_.resize(device.simulated() ? 1 : sets_for(padded_bytes(inputs)));
  outputs_.resize(std::min<int64_t>(inputs_.size(), sets_for(padded_bytes(outputs))));
  memory_ = device.allocate(inputs_.size() * padded_bytes(inputs) + outputs_.size() * padded_bytes(outputs));
  char* next = static_cast<char*>(memory_.get());
  const auto place = [&](std::vector<std::vector<void*>>& sets, const std::vector<TensorSpec>& specs) {
    for (std::vector<void*>& set : sets) {
      for (const TensorSpec& spec : specs) {
        set.push_back(next + spec.alignment % 16);
        next += padded_bytes(spec);
      }
    }
  };
  place(inputs_, inputs);
  place(outputs_, outputs);
}

void RotatingSets::run(const Program& program, size_t set, void* workspace, Stream stream) const {
  program.run({inputs(set).data(), inputs(set).size()}, outputs(set), workspace, stream);
}

std::vector<Measurement> race_here(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
                                   const std::function<void(size_t)>& starting) {
  if (candidates.empty()) return {};
  return Race(device, std::move(candidates), options, starting).run();
}

}  // namespace warpsmith
