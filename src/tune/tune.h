#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/codegen/legs.h"
#include "ir/graph.h"
#include "runtime/device/device.h"
#include "verify/judge/verify.h"

namespace warpsmith {

/// How a chain of small regions runs: as one megakernel, as launches that a CUDA graph may hold, or whichever is
/// faster.
enum class Launching : uint8_t { Auto, Megakernel, Graph };

class Draft;

struct TuneOptions {
  std::string problem = "graph";  // its name in the verdict and the store
  /// Once this is spent, the regions that are left take the cost model's first pick.
  double budget_seconds = 60;
  /// The most plans that are timed for one region.
  int plans_per_region = 24;
  /// Whether a region with a small share of the estimated time gets fewer.
  bool spares_small_regions = true;
  /// If the graph is one of several in a model, this gives the draft of them all. Its plans are used,
  /// and shares are those of its time. It is not called for a program that is cached.
  std::function<std::shared_ptr<Draft>()> whole;
  /// Whether every call, in any process, must give the same bits. No timing then chooses a plan, and no floats are
  /// added with atomics.
  bool deterministic = false;
  /// With this, such chains are planned as tasks too, and whole programs race. A megakernel needs all the
  /// multiprocessors of the GPU that it was made for, so what may be exported does without.
  std::optional<Launching> launching;
  /// From a caller that runs the program in legs: whether it frees each input after its last use. The launches are then
  /// put in an order that holds less, if legs save at least `least_leg_saving` bytes.
  std::vector<bool> expiring;
  int64_t least_leg_saving = kLeastLegSaving;
  /// By default, the graph itself in float64.
  Reference reference;
  /// One for each input. By default, rules_of(graph).
  std::vector<InputRule> rules;
  /// What the problem says of itself, if anything. Its checks are code that no key covers, so no verdict is cached.
  std::shared_ptr<const Declarations> declared;
  Level level = Level::Quick;
  /// Whether the caller will run the program. If not, a graph too large for the simulator is verified a region at a
  /// time on smaller shapes.
  bool will_run = true;
  /// Gets one short line as each step starts.
  std::function<void(const std::string&)> progress;
  /// Called when kernels were rejected, before safer ones are tried.
  std::function<void()> on_retreat;

  void report(const std::string& line) const {
    if (progress) progress(line);
  }
};

struct TunedRegion {
  std::string summary;  // what it computes
  std::string plan;     // how
  int plans_tried = 0;
  double estimate = 0;                 // the cost model's microseconds
  std::optional<double> microseconds;  // measured
};

/// What the race of whole programs found.
struct ChainReport {
  bool megakernel = false;  // whether the program has one
  std::optional<double> graph_microseconds;
  std::optional<double> megakernel_microseconds;
  std::string refusal;  // why none was tried
};

struct Tuned {
  std::string schedule;  // in text form, with the queues of any megakernel
  /// Its inputs and outputs are the graph's, in order.
  std::shared_ptr<const Program> program;
  /// Use the program only if this accepts it.
  Verdict verdict;
  std::vector<TunedRegion> regions;
  bool from_cache = false;
  ChainReport chains;
};

/// The main job: fuses, plans, times and verifies `graph`, which has no symbolic sizes. An accepted result is cached.
Tuned tune(const Graph& graph, const std::shared_ptr<Device>& device, const TuneOptions& options = {});

/// False if the simulator would take too long over it.
bool can_run_whole(const Graph& graph, const Device& device);

/// The cost model's first picks, loaded and not verified, which is enough to time them.
Tuned first_pick(const Graph& graph, const std::shared_ptr<Device>& device);

}  // namespace warpsmith
