// The driver's job for a graph of fixed sizes.
#include "tune/tune.h"

#include <utility>

#include "compiler/fuse/graph_passes.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "tune/chains.h"
#include "tune/default_reference.h"
#include "tune/draft.h"
#include "tune/driver.h"
#include "tune/region_verdicts.h"

namespace warpsmith {
namespace {

class GraphJob : public Job {
 public:
  GraphJob(const Graph& graph, const std::shared_ptr<Device>& device, const TuneOptions& options)
      : Job(device, options), graph_(graph), text_(to_text(graph)) {}

 private:
  Planning plan() override {
    const std::shared_ptr<Draft> whole = options_.whole ? options_.whole() : nullptr;
    const Target& target = device_->target();
    return plan_regions(cut_graph(computed(), target, options_.deterministic), target,
                        whole ? &whole->planning() : nullptr);
  }

  RaceRecord race(Planning& planning) override {
    if (!options_.launching) return Job::race(planning);
    Chosen chosen = race_chains(computed(), planning, *device_, options_);
    chains_ = chosen.report;
    winner_ = std::move(chosen.program);
    return std::move(chosen.record);
  }

  Tuned build(const Planning& planning) override {
    Tuned tuned = winner_ ? *std::exchange(winner_, std::nullopt) : Job::build(planning);
    tuned.chains = chains_;
    return tuned;
  }

  Verdict verify(const Tuned& tuned, const Planning& planning) override {
    if (!is_reduced()) return verify_graph(graph_, *tuned.program, device_, options_);
    if (options_.declared) {
      fail<Undecided>(
          "{} is too large to simulate whole, and its declarations say nothing of its parts; use a GPU or smaller "
          "inputs",
          options_.problem);
    }
    return verify_reduced(planning, device_, options_.level);
  }

  std::optional<std::string> retreat(Planning& planning) override {
    if (std::exchange(chains_.megakernel, false)) {
      if (options_.launching == Launching::Megakernel) return std::nullopt;
      chains_.refusal = "the judge rejected it";
      planning = plan();
      return "separate launches";
    }
    if (is_reduced()) return std::nullopt;
    Planning plain = plan_plainly(computed(), device_->target());
    if (to_text(plain.schedule()) == to_text(planning.schedule())) return std::nullopt;
    planning = std::move(plain);
    return "the slow, plain kernels";
  }

  std::optional<std::string> cache_key() const override {
    return options_.declared ? std::nullopt : std::optional(text_);
  }

  std::optional<Store::Run> stored_as() const override {
    return Store::Run{.command = "optimize",
                      .problem = options_.problem,
                      .problem_key = digest(text_),
                      .device = device_->target().name,
                      .source = text_};
  }

  /// What the kernels compute. They are judged against the graph as it was given.
  Graph computed() const { return options_.deterministic ? with_fixed_point_scatters(graph_) : graph_; }

  bool is_reduced() const { return !options_.will_run && !can_run_whole(graph_, *device_); }

  const Graph& graph_;
  const std::string text_;
  ChainReport chains_;
  std::optional<Tuned> winner_;  // of a race of whole programs, until it is built
};

}  // namespace

Tuned tune(const Graph& graph, const std::shared_ptr<Device>& device, const TuneOptions& options) {
  return GraphJob(graph, device, options).run();
}

bool can_run_whole(const Graph& graph, const Device& device) {
  constexpr double kSoftwareDriverSpeed = 10;  // over the simulator's, where the host's reference sets the pace
  return device.is_timed() ||
         element_steps(graph) <= (device.simulated() ? 1 : kSoftwareDriverSpeed) * kMostSimulatedSteps;
}

Tuned first_pick(const Graph& graph, const std::shared_ptr<Device>& device) {
  return load_schedule(plan_graph(graph, device->target()).schedule(), *device);
}

}  // namespace warpsmith
