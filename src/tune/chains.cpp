#include "tune/chains.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "compiler/megakernel/plans.h"
#include "frontend/analyses.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "ir/support/system.h"
#include "runtime/device/driver.h"
#include "runtime/device/timer.h"
#include "tune/driver.h"

namespace warpsmith {
namespace {

/// The cost model's first picks are seldom further than this from the best plans.
constexpr double kMostGainOfTuning = 1.15;

/// Times whole programs of one graph on one set of tensors. It borrows the inputs that the rules have and that are
/// only read.
class Track {
 public:
  Track(const Graph& graph, Device& gpu, const TuneOptions& options) : gpu_(gpu) {
    const std::vector<InputRule> rules = options.rules.empty() ? rules_of(graph) : options.rules;
    for (const TensorSpec& spec : graph.specs(graph.inputs())) {
      const InputRule& rule = rules[inputs_.size()];
      void* own = rule.data == nullptr ? allocate(spec.bytes()) : nullptr;
      if (own != nullptr) random_fill(gpu, own, spec, rule, Pattern::Signed, inputs_.size());
      inputs_.push_back(own != nullptr ? own : rule.data);
    }
    for (const Port& port : graph.outputs())
      outputs_.push_back(port.updates < 0 ? allocate(graph.spec(port).bytes()) : nullptr);
    own_state(graph);
  }

  std::vector<double> microseconds(const std::vector<Tuned>& programs) {
    int64_t most = 0;
    for (const Tuned& each : programs) most = std::max(most, each.program->executable().workspace_bytes);
    const Memory workspace = gpu_.allocate(most);
    std::vector<StreamWork> works;
    for (const Tuned& each : programs)
      works.emplace_back([&](Stream stream) {
        if (index_bytes_ > 0)
          cuda::check(cuda::driver().copy_on_stream(indices_, first_indices_, index_bytes_, stream), "copy on the GPU");
        each.program->run(inputs_, outputs_, workspace.get(), stream);
      });
    gpu_.synchronize();
    return time_warm(gpu_, works);
  }

 private:
  void* allocate(int64_t bytes) { return memory_.emplace_back(gpu_.allocate(bytes)).get(); }

  /// State that indexes would move out of range, so it lies in one block, which each call first restores.
  void own_state(const Graph& graph) {
    constexpr int64_t kAlignment = 16;
    const std::vector<bool> can_fault = aten::inputs_that_can_fault(graph);
    const auto room = [&](const Port& port) { return ceil_div(graph.spec(port).bytes(), kAlignment) * kAlignment; };
    for (const Port& port : graph.outputs())
      index_bytes_ += port.updates >= 0 && can_fault[port.updates] ? room(port) : 0;
    indices_ = allocate(index_bytes_);
    first_indices_ = allocate(index_bytes_);
    char* next = static_cast<char*>(indices_);
    for (size_t n = 0; n < outputs_.size(); ++n) {
      const Port& port = graph.outputs()[n];
      if (port.updates < 0) continue;
      outputs_[n] = can_fault[port.updates] ? std::exchange(next, next + room(port)) : allocate(room(port));
      gpu_.copy(outputs_[n], std::exchange(inputs_[port.updates], outputs_[n]), graph.spec(port).bytes());
    }
    gpu_.copy(first_indices_, indices_, index_bytes_);
  }

  Device& gpu_;
  std::vector<Memory> memory_;
  void* indices_ = nullptr;
  void* first_indices_ = nullptr;
  int64_t index_bytes_ = 0;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

class ChainRacer {
 public:
  ChainRacer(const Graph& graph, Planning& planning, Device& device, const TuneOptions& options)
      : graph_(graph), planning_(planning), device_(device), options_(options) {}

  Chosen run() {
    if (!forced_ && !times_) return separately("");
    if (!forced_ && !megakernel::is_launch_bound(planning_, device_.target()))
      return separately("little of the time goes to launches");
    megakernel::TaskPlanning tasks = megakernel::plan_tasks(graph_, device_.target(), forced_);
    if (!forced_ && !tasks.promises_more_than(planning_, device_.target()))
      return separately("too few neighbouring regions are small");
    Chosen chosen{race_plans(tasks.planning, device_, options_)};
    std::vector<Tuned> programs = megakernels_of(tasks, chosen.report);
    if (times_) return fastest(std::move(tasks.planning), std::move(programs), std::move(chosen));
    planning_ = std::move(tasks.planning);
    return {chosen.record, {.megakernel = true}, programs[0]};
  }

 private:
  Chosen separately(const std::string& refusal) {
    TuneOptions rest = options_;
    rest.budget_seconds -= elapsed_.seconds();
    return {race_plans(planning_, device_, rest), {.refusal = refusal}};
  }

  /// One for each way to prefetch that gives other queues.
  std::vector<Tuned> megakernels_of(const megakernel::TaskPlanning& tasks, ChainReport& report) {
    if (options_.launching == Launching::Graph) return {};
    const Target& target = device_.target();
    options_.report("compiling megakernels");
    const std::vector<megakernel::Prefetching> ways = megakernel::ways_to_prefetch(target);
    std::vector<std::string> texts(times_ ? ways.size() : 1);
    std::vector<Compiled> compiled(texts.size());
    try {
      const megakernel::Megakernel lowered = tasks.lowered(target);
      if (lowered.chains.empty()) fail("there is no megakernel, since no neighbouring regions can be its tasks");
      parallel_for(texts.size(), [&](size_t n) {
        megakernel::Megakernel variant = lowered;
        megakernel::plan_prefetches(variant, target, ways[n]);
        texts[n] = to_text(variant);
        compiled[n] = compile(generate(variant, target), device_.compile_options());
      });
    } catch (const InputError& error) {
      if (forced_) throw;
      report.refusal = error.what();
      return {};
    }
    std::vector<Tuned> programs;
    for (size_t n = 0; n < texts.size(); ++n) {
      if (std::ranges::count(programs, texts[n], &Tuned::schedule) == 0)
        programs.push_back({texts[n], device_.load(std::move(compiled[n]))});
    }
    return programs;
  }

  /// The usual plans run untuned at first, and race among themselves only if they come close.
  Chosen fastest(Planning tasks, std::vector<Tuned> programs, Chosen chosen) {
    const auto megakernels = std::ssize(programs);
    programs.push_back(load_schedule(tasks.schedule(), device_));
    if (!forced_) programs.push_back(load_schedule(planning_.schedule(), device_));
    options_.report(fmt::format("timing {} whole programs", programs.size()));
    Track track(graph_, device_, options_);
    std::vector<double> times = track.microseconds(programs);
    options_.report(fmt::format("their microseconds: {:.1f}", fmt::join(times, " ")));
    RaceRecord usual;
    if (!forced_ && times.back() <= kMostGainOfTuning * std::ranges::min(times)) {
      usual = separately("").record;
      programs.back() = load_schedule(planning_.schedule(), device_);
      times = track.microseconds(programs);
    }
    const auto launches = times.begin() + megakernels;
    const auto best = std::min_element(times.begin(), forced_ ? launches : times.end());
    chosen.report.megakernel = best < launches;
    chosen.report.graph_microseconds = *std::min_element(launches, times.end());
    if (megakernels > 0) chosen.report.megakernel_microseconds = *std::min_element(times.begin(), launches);
    chosen.program = programs[best - times.begin()];
    if (best > launches) return {std::move(usual), chosen.report, chosen.program};
    planning_ = std::move(tasks);
    return chosen;
  }

  const Graph& graph_;
  Planning& planning_;
  Device& device_;
  const TuneOptions& options_;
  const bool forced_ = options_.launching == Launching::Megakernel;
  const bool times_ = !device_.simulated() && !options_.deterministic && options_.budget_seconds > 0;
  const Elapsed elapsed_;
};

}  // namespace

Chosen race_chains(const Graph& graph, Planning& planning, Device& device, const TuneOptions& options) {
  return ChainRacer(graph, planning, device, options).run();
}

}  // namespace warpsmith
