#include "tune/chains.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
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

  std::vector<double> microseconds(const std::vector<const Program*>& programs) {
    int64_t most = 0;
    for (const Program* each : programs) most = std::max(most, each->executable().workspace_bytes);
    const Memory workspace = gpu_.allocate(most);
    std::vector<StreamWork> works;
    for (const Program* each : programs)
      works.emplace_back([&, each](Stream stream) {
        if (index_bytes_ > 0)
          cuda::check(cuda::driver().copy_on_stream(indices_, first_indices_, index_bytes_, stream), "copy on the GPU");
        each->run(inputs_, outputs_, workspace.get(), stream);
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
    if (target_.features().glsl) fail("there is no megakernel: Vulkan does not promise that blocks run side by side");
    const auto waits = [](const schedule::Loop& loop) { return !loop.condition.empty(); };
    if (!planning_.fusion.loops.empty() && std::ranges::any_of(planning_.schedule().loops, waits)) {
      if (forced_) fail("there is no megakernel: the host waits for the condition of a loop");
      return separately("the host waits for the condition of a loop");
    }
    if (!forced_ && !megakernel::is_launch_bound(planning_, target_))
      return separately("little of the time goes to launches");
    tasks_ = megakernel::plan_tasks(graph_, target_, forced_, planning_);
    if (!forced_ && !tasks_.promises_more_than(planning_, target_))
      return separately("too few neighbouring regions are small");
    tasks_record_ = race_regions(tasks_.planning);
    if (options_.launching != Launching::Graph) enter_megakernels();
    if (!times_) return choose(entrants_[0]);
    try {
      return fastest();
    } catch (const Undecided& error) {
      return forced_ ? choose(entrants_[0]) : separately(std::string("it could not be timed: ") + error.what());
    }
  }

 private:
  enum class Form : uint8_t { Megakernel, TasksAsLaunches, Usual };

  struct Entrant {
    Tuned tuned;
    Form form = Form::Usual;
    double microseconds = 0;
  };

  RaceRecord race_regions(Planning& planning) const {
    TuneOptions rest = options_;
    rest.budget_seconds -= elapsed_.seconds();
    return race_plans(planning, device_, rest);
  }

  Chosen separately(const std::string& refusal) { return {race_regions(planning_), {.refusal = refusal}}; }

  /// One for each way to prefetch that gives other queues.
  void enter_megakernels() {
    options_.report("compiling megakernels");
    std::vector<megakernel::Prefetching> ways = megakernel::ways_to_prefetch(target_);
    if (!times_) ways.resize(1);
    std::vector<std::string> texts(ways.size());
    std::vector<Compiled> compiled(texts.size());
    parallel_for(texts.size(), [&](size_t n) {
      try {
        megakernel::Megakernel variant = tasks_.lowered(target_);
        if (variant.chains.empty()) fail("no neighbouring regions can be its tasks");
        megakernel::plan_prefetches(variant, target_, ways[n]);
        texts[n] = to_text(variant);
        compiled[n] = compile(generate(variant, target_), device_.compile_options());
      } catch (const InputError& error) {
        compiled[n].error = error.what();
      }
    });
    std::set<std::string_view> known;
    for (size_t n = 0; n < texts.size(); ++n) {
      if (compiled[n].error.empty() && known.insert(texts[n]).second)
        entrants_.push_back({{texts[n], device_.load(std::move(compiled[n]))}, Form::Megakernel});
    }
    if (!entrants_.empty()) return;
    report_.refusal = compiled[0].error;
    if (forced_) fail("there is no megakernel: {}", report_.refusal);
  }

  /// The usual plans run untuned at first, and race among themselves only if they come close.
  Chosen fastest() {
    entrants_.push_back({load_in_order(tasks_.planning.schedule(), device_, options_), Form::TasksAsLaunches});
    if (!forced_) entrants_.push_back({load_in_order(planning_.schedule(), device_, options_)});
    Track track(graph_, device_, options_);
    time_entrants(track);
    if (!forced_ && entrants_.back().microseconds <= kMostGainOfTuning * best().microseconds) {
      usual_record_ = race_regions(planning_);
      entrants_.back().tuned = load_in_order(planning_.schedule(), device_, options_);
      time_entrants(track);
    }
    for (const Entrant& each : entrants_) {
      std::optional<double>& least =
          each.form == Form::Megakernel ? report_.megakernel_microseconds : report_.graph_microseconds;
      least = std::min(least.value_or(each.microseconds), each.microseconds);
    }
    return choose(best());
  }

  void time_entrants(Track& track) {
    options_.report(fmt::format("timing {} whole programs", entrants_.size()));
    std::vector<const Program*> programs;
    for (const Entrant& each : entrants_) programs.push_back(each.tuned.program.get());
    const std::vector<double> times = track.microseconds(programs);
    for (size_t n = 0; n < times.size(); ++n) entrants_[n].microseconds = times[n];
    options_.report(fmt::format("their microseconds: {:.1f}", fmt::join(times, " ")));
  }

  const Entrant& best() const {
    return *std::ranges::min_element(entrants_, {}, [&](const Entrant& each) {
      return std::pair(forced_ && each.form != Form::Megakernel, each.microseconds);
    });
  }

  Chosen choose(const Entrant& winner) {
    report_.megakernel = winner.form == Form::Megakernel;
    if (winner.form == Form::Usual) return {usual_record_, report_, winner.tuned};
    planning_ = std::move(tasks_.planning);
    return {tasks_record_, report_, winner.tuned};
  }

  const Graph& graph_;
  Planning& planning_;
  Device& device_;
  const Target& target_ = device_.target();
  const TuneOptions& options_;
  const bool forced_ = options_.launching == Launching::Megakernel;
  const bool times_ = device_.is_cuda() && !options_.deterministic && options_.budget_seconds > 0;
  const Elapsed elapsed_;
  megakernel::TaskPlanning tasks_;
  RaceRecord tasks_record_;
  RaceRecord usual_record_;
  std::vector<Entrant> entrants_;
  ChainReport report_;
};

}  // namespace

Chosen race_chains(const Graph& graph, Planning& planning, Device& device, const TuneOptions& options) {
  return ChainRacer(graph, planning, device, options).run();
}

}  // namespace warpsmith
