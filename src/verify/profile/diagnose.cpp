#include <algorithm>

#include "ir/support/text.h"
#include "verify/profile/analyses.h"

namespace warpsmith::profiling {
namespace {

constexpr double kLeastShare = 0.03;
/// A copy reaches about nine tenths of the data sheet's bandwidth.
constexpr double kReachable = 0.9;

struct KernelAnalysis {
  std::string_view name;
  Analysed (*run)(const Subject&);
  bool when_compute_bound;
};

constexpr std::array<KernelAnalysis, 7> kKernelAnalyses = {{
    {"spills", find_spills, true},
    {"occupancy", find_low_occupancy, true},
    {"wave-tail", find_wave_tail, true},
    {"coalescing", find_scattered_accesses, true},
    {"bank-conflicts", find_bank_conflicts, true},
    {"load-width", find_narrow_loads, false},
    {"stalls", find_stalls, true},
}};

/// One launch's time, or else the most of what its instructions, its accesses and its part of the roofline take.
double launch_microseconds(const KernelFigures& kernel, const Figures& figures) {
  if (kernel.microseconds) return *kernel.microseconds;
  const double busy = std::min<double>(figures.target.multiprocessors, kernel.blocks);
  const double cycles = std::max({kernel.warp_instructions / 4, kernel.global.total, kernel.shared.total}) / busy;
  double threads = 0;
  for (const KernelFigures& other : figures.kernels) threads += 1.0 * other.launches * other.blocks * other.threads;
  const double floor = roofline(figures.work, figures.target).microseconds() * kernel.blocks * kernel.threads / threads;
  return std::max({1e6 * cycles / figures.target.cycles_per_second, floor, 1e-6});
}

Profile::Kernel summary_of(const KernelFigures& kernel, const Target& target) {
  const Resources used = kernel.resources.value_or(Resources{});
  return {kernel.name,
          kernel.launches,
          kernel.blocks,
          kernel.threads,
          used.registers,
          used.shared_bytes + kernel.dynamic_shared_bytes,
          used.spill_bytes,
          1.0 * residency_of(kernel, target).blocks * kernel.threads / target.threads_per_multiprocessor,
          kernel.has(Instruction::Kind::WarpMma) || kernel.has(Instruction::Kind::Wgmma),
          kernel.microseconds ? std::optional(*kernel.microseconds * kernel.launches) : std::nullopt};
}

class Analyser {
 public:
  explicit Analyser(const Figures& figures) : figures_(figures), limit_(roofline(figures.work, figures.target)) {
    for (const KernelFigures& kernel : figures.kernels) {
      kernels_microseconds_ += kernel.launches * launch_microseconds(kernel, figures);
      profile_.kernels.push_back(summary_of(kernel, figures.target));
    }
    profile_.roofline_microseconds = limit_.microseconds();
    profile_.microseconds = figures.microseconds;
  }

  Profile run() {
    const double time = figures_.microseconds.value_or(kernels_microseconds_);
    const bool launch_bound = launches_of(figures_) * kLaunchMicroseconds > (figures_.microseconds ? time / 2 : time);
    profile_.bound = launch_bound ? "launch" : limit_.memory_bound() ? "memory" : "compute";

    note("launch-gaps", "", find_launch_gaps(figures_, time), 1);
    // An untimed problem may be small only so that it can be simulated.
    if (!launch_bound || !figures_.microseconds) {
      if (plain_gemm_microseconds(figures_) > limit_.memory_microseconds)
        note("tensor-cores", "", find_idle_tensor_cores(figures_), 1);
      for (const KernelFigures& kernel : figures_.kernels) analyse(kernel, launch_bound);
    }

    const double room = figures_.microseconds ? std::max(1 - limit_.microseconds() / kReachable / time, 0.0) : 1;
    if (room < 0.1)
      profile_.notes.emplace_back("it runs close to the roofline: only less work can make it much faster");
    for (Profile::Finding& finding : profile_.findings) finding.share *= room;
    std::erase_if(profile_.findings, [](const Profile::Finding& finding) { return finding.share < kLeastShare; });
    std::ranges::stable_sort(profile_.findings, std::greater{}, &Profile::Finding::share);
    return std::move(profile_);
  }

 private:
  void analyse(const KernelFigures& kernel, bool launch_bound) {
    const Subject subject = {kernel, figures_.target, launch_microseconds(kernel, figures_)};
    const double weight = kernel.launches * subject.microseconds / kernels_microseconds_;
    double explained = 0;
    for (const auto& [name, run, when_compute_bound] : kKernelAnalyses) {
      const bool needs_run = name == "coalescing" || name == "bank-conflicts";
      if ((!limit_.memory_bound() && !when_compute_bound) || (needs_run && kernel.warp_instructions == 0) ||
          (name == "stalls" && !kernel.microseconds) || (name == "occupancy" && launch_bound))
        continue;
      Analysed found = run(subject);
      // A stall is a symptom. Only what the other findings leave unexplained is its own, and narrow loads explain
      // little.
      if (found && name == "stalls") found->share *= 1 - explained;
      if (found && name != "load-width") explained = std::max(explained, found->share);
      note(name, kernel.name, std::move(found), weight);
    }
  }

  void note(std::string_view analysis, const std::string& kernel, Analysed found, double weight) {
    if (std::ranges::count(profile_.analyses, analysis) == 0) profile_.analyses.emplace_back(analysis);
    if (!found) return;
    found->analysis = analysis;
    found->kernel = kernel;
    found->share *= weight;
    profile_.findings.push_back(std::move(*found));
  }

  const Figures& figures_;
  const Roofline limit_;
  double kernels_microseconds_ = 0;
  Profile profile_;
};

}  // namespace

Profile diagnose(const Figures& figures) { return Analyser(figures).run(); }

}  // namespace warpsmith::profiling
