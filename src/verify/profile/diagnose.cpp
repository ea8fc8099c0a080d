// Each analysis turns one kind of measurement into a finding. To add one, write it and list it in kKernelAnalyses.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "verify/profile/figures.h"

namespace warpsmith::profiling {
namespace {

/// With this many threads on a multiprocessor, plain loads hide the latency of memory.
constexpr double kEnoughThreads = 1024;
constexpr double kFewestSamples = 200;
/// About what each further launch adds to a CUDA graph.
constexpr double kLaunchMicroseconds = 1.5;
constexpr double kLeastShare = 0.03;
/// A copy reaches about nine tenths of the data sheet's bandwidth.
constexpr double kReachable = 0.9;

/// How many blocks of a kernel fit on a multiprocessor.
struct Residency {
  int blocks = 0;
  enum class Limit : uint8_t { Threads, Blocks, Registers, SharedMemory } limit = Limit::Threads;
};

/// One kernel, as an analysis sees it.
struct Subject {
  const KernelFigures& kernel;
  const Target& target;
  double microseconds;  // of one launch: measured, or else estimated
};

/// A finding's share is of the kernel's own time. The caller fills in the names.
using Analysed = std::optional<Profile::Finding>;

Profile::Finding finding_at(const Place& place, double share, std::string evidence, std::string remedy) {
  return {.evidence = std::move(evidence),
          .remedy = std::move(remedy),
          .share = std::clamp(share, 0.0, 0.95),
          .file = place.file,
          .line = place.line};
}

/// The sum of `weight` over the code, and the line that has the most of it.
struct Tally {
  double total = 0;
  Place heaviest;
};

Tally tally(const KernelFigures& kernel, const std::function<double(const Instruction&)>& weight) {
  std::map<Place, double> by_line;
  Tally result;
  double most = 0;
  for (const Instruction& instruction : kernel.code) {
    const double own = weight(instruction);
    result.total += own;
    if (instruction.place.line == 0 || (by_line[instruction.place] += own) <= most) continue;
    most = by_line[instruction.place];
    result.heaviest = instruction.place;
  }
  return result;
}

Tally executions_of(const KernelFigures& kernel, Instruction::Kind kind) {
  return tally(kernel, [&](const Instruction& one) { return one.kind == kind ? one.executions : 0; });
}

/// The waste of all lines, and the figures of the worst.
struct Waste {
  double excess = 0;
  Traffic::Excess worst;
};

Waste waste_of(const Traffic& traffic) {
  std::map<Place, Traffic::Excess> by_line;
  Waste waste;
  for (const Traffic::Excess& one : traffic.excesses) {
    waste.excess += one.actual - one.ideal;
    Traffic::Excess& line = by_line[one.place];
    line = {one.place, one.opcode, line.actual + one.actual, line.ideal + one.ideal};
    if (line.actual - line.ideal > waste.worst.actual - waste.worst.ideal) waste.worst = line;
  }
  return waste;
}

/// A multiprocessor takes about a cycle for each sector or wavefront.
double share_of_cycles(const Subject& subject, double count) {
  const double busy = std::min<double>(subject.target.multiprocessors, subject.kernel.blocks);
  return 1e6 * count / busy / subject.target.cycles_per_second / subject.microseconds;
}

struct StallReason {
  std::string_view name;  // Nsight Compute's
  std::string_view meaning;
  std::string_view remedy;
  double weight;  // how much of such waiting can usually be had back
};

constexpr std::array<StallReason, 12> kStallReasons = {{
    {"long_sb", "waits for global memory",
     "keep more loads in flight: issue several before their first use, or copy asynchronously", 0.3},
    {"short_sb", "waits for shared memory or a special function",
     "keep values in registers, and use fewer divisions and transcendental functions", 0.5},
    {"barrier", "waits at a barrier",
     "give the warps equal work between barriers, and use fewer barriers or warp shuffles", 0.7},
    {"math", "waits for a busy arithmetic unit",
     "use cheaper arithmetic: no float64, no integer division, packed 16-bit operations", 0.9},
    {"tex", "waits for the texture unit, which on some GPUs also computes float64",
     "compute in float32, and make fewer texture fetches", 0.9},
    {"lg", "waits for room in the queue of global accesses",
     "make fewer and wider accesses, and combine atomics within a warp or block first", 0.5},
    {"mio", "waits for room in the queue of shared accesses and special functions",
     "make fewer and wider shared accesses", 0.5},
    {"drain", "waits for its last stores and atomics",
     "combine atomics within a warp or block first, and store wider vectors", 0.5},
    {"membar", "waits at a memory fence", "fence once for each block, and at the narrowest scope that is correct", 0.9},
    {"no_inst", "waits for instructions", "unroll less, so that the loop fits the instruction cache", 0.5},
    {"branch_resolving", "waits for a branch", "unroll short loops, and select in place of branching", 0.5},
    {"wait", "waits on a chain of dependent instructions", "interleave independent work, such as several accumulators",
     0.3},
}};

Residency residency_of(const KernelFigures& kernel, const Target& target) {
  const Resources used = kernel.resources.value_or(Resources{});
  const int lanes = target.subgroup_size();
  const int64_t warps = ceil_div(kernel.threads, lanes);
  const int shared = used.shared_bytes + kernel.dynamic_shared_bytes + target.memories().reserved_shared_bytes;
  // Registers go to whole warps, a few for each thread at a time.
  const int unit = target.memories().register_unit;
  const int64_t registers = warps * lanes * unit * std::max<int64_t>(ceil_div(used.registers, unit), 1);
  Residency residency = {static_cast<int>(target.threads_per_multiprocessor / lanes / warps)};
  const auto limit = [&](int64_t blocks, Residency::Limit name) {
    if (blocks < residency.blocks) residency = {static_cast<int>(std::max<int64_t>(blocks, 1)), name};
  };
  limit(target.threads_per_multiprocessor / 64, Residency::Limit::Blocks);
  limit(target.memories().registers / registers, Residency::Limit::Registers);
  limit((target.shared_bytes_per_block + target.memories().reserved_shared_bytes) / shared,
        Residency::Limit::SharedMemory);
  return residency;
}

Analysed find_spills(const Subject& subject) {
  const KernelFigures& kernel = subject.kernel;
  const Resources used = kernel.resources.value_or(Resources{});
  const Tally local = executions_of(kernel, Instruction::Kind::Local);
  if (used.spill_bytes == 0 && local.total == 0) return std::nullopt;
  const double part = local.total / tally(kernel, [](const Instruction& one) { return one.executions; }).total;
  // A local access costs several ordinary instructions. PTX shows no spills, only arrays.
  const double share = local.total > 0 ? 6 * part / (1 + 5 * part) : 0.3;
  const std::string counted =
      local.total > 0 ? fmt::format("; {:.0f}% of its instructions are accesses to local memory", 100 * part) : "";
  if (used.spill_bytes > 0) {
    return finding_at(
        local.heaviest, share,
        fmt::format("a thread spills {} bytes beyond its {} registers{}", used.spill_bytes, used.registers, counted),
        "hold less in each thread, unroll less, or allow more registers by a smaller block or looser launch bounds");
  }
  return finding_at(local.heaviest, share,
                    fmt::format("a thread keeps {} bytes in local memory{}", used.stack_bytes, counted),
                    "index private arrays only by constants, unrolling their loops, so that they stay in registers");
}

Analysed find_low_occupancy(const Subject& subject) {
  const auto& [kernel, target, microseconds] = subject;
  const Residency residency = residency_of(kernel, target);
  const double offered = static_cast<double>(kernel.blocks) / target.multiprocessors;
  const double threads = kernel.threads * std::min<double>(residency.blocks, offered);
  // Such kernels hide latency by a pipeline, and need only a block on each multiprocessor.
  const bool pipelined = kernel.has(Instruction::Kind::AsyncCopy) || kernel.has(Instruction::Kind::Wgmma);
  if (pipelined ? offered > 0.8 : threads > kEnoughThreads / 2) return std::nullopt;
  const double share = pipelined ? 1 - offered : 1 - threads / kEnoughThreads;
  if (offered < residency.blocks) {
    // More blocks than multiprocessors, and too few for each to get the same, is the wave's tail.
    return finding_at({}, offered > 1 ? share / 2 : share,
                      fmt::format("the grid has only {} blocks of {} threads for {} multiprocessors", kernel.blocks,
                                  kernel.threads, target.multiprocessors),
                      "cut the work finer: smaller tiles, or split the reduction among blocks and combine the parts");
  }
  const Resources used = kernel.resources.value_or(Resources{});
  std::string cause = fmt::format("a block has only {} threads", kernel.threads);
  std::string remedy = "use blocks of 128 threads or more";
  if (residency.limit == Residency::Limit::Registers) {
    cause = fmt::format("a thread has {} registers", used.registers);
    remedy = "hold less in each thread, or cap the registers with launch bounds";
  } else if (residency.limit == Residency::Limit::SharedMemory) {
    cause = fmt::format("a block has {} bytes of shared memory", used.shared_bytes + kernel.dynamic_shared_bytes);
    remedy = "use less shared memory for each block, or more threads in each";
  }
  return finding_at({}, share,
                    fmt::format("{:.0f} of a multiprocessor's {} threads are resident, as {}", threads,
                                target.threads_per_multiprocessor, cause),
                    remedy);
}

Analysed find_wave_tail(const Subject& subject) {
  const auto idle = [](double waves) { return waves <= 1 ? 0 : 1 - waves / std::ceil(waves); };
  const int resident = residency_of(subject.kernel, subject.target).blocks;
  const double each = static_cast<double>(subject.kernel.blocks) / subject.target.multiprocessors;
  // A block runs faster when it has a multiprocessor to itself, which wins back part of a thin last wave.
  const double share = std::max(idle(each), idle(each / resident) / 2);
  if (share < 0.12) return std::nullopt;
  const int at_once = subject.target.multiprocessors * (share == idle(each) ? 1 : resident);
  return finding_at({}, share,
                    fmt::format("{} blocks make {:.2f} waves of {}, so the last wave leaves most of the GPU idle",
                                subject.kernel.blocks, static_cast<double>(subject.kernel.blocks) / at_once, at_once),
                    "choose tiles that fill whole waves, make many smaller blocks, or share the work out evenly in a "
                    "persistent grid");
}

Analysed find_scattered_accesses(const Subject& subject) {
  const auto [excess, worst] = waste_of(subject.kernel.global);
  if (excess == 0) return std::nullopt;
  const double part = excess / subject.kernel.global.total;
  return finding_at(
      worst.place, std::min(part, 2 * share_of_cycles(subject, excess)),
      fmt::format("{} touches {:.1f} times the {}-byte sectors that its bytes need; {:.0f}% of the "
                  "kernel's sectors are waste",
                  worst.opcode, worst.actual / worst.ideal, subject.target.memories().sector_bytes, 100 * part),
      "let neighbouring threads take neighbouring addresses, through a tile in shared memory if the "
      "reads and writes run along different axes");
}

Analysed find_bank_conflicts(const Subject& subject) {
  const auto [excess, worst] = waste_of(subject.kernel.shared);
  if (excess == 0) return std::nullopt;
  const double part = excess / subject.kernel.shared.total;
  return finding_at(worst.place, std::min(part, share_of_cycles(subject, excess)),
                    fmt::format("{} takes {:.1f} passes where one would do; {:.0f}% of the kernel's passes through "
                                "shared memory are waste",
                                worst.opcode, worst.actual / worst.ideal, 100 * part),
                    "pad each row of the shared tile by one element, or swizzle its columns by the row");
}

Analysed find_narrow_loads(const Subject& subject) {
  const KernelFigures& kernel = subject.kernel;
  const auto bytes = [&](int most) {
    return tally(kernel, [&](const Instruction& one) { return one.bytes <= most ? one.executions * one.bytes : 0; });
  };
  const Tally narrow = bytes(4);
  // Code that was not counted may have narrow loads only for the ends of its rows.
  const double least_part = kernel.microseconds ? 0.5 : 0.9;
  if (narrow.total == 0 || narrow.total < least_part * bytes(32).total || kernel.has(Instruction::Kind::AsyncCopy))
    return std::nullopt;
  const double width = bytes(32).total / executions_of(kernel, Instruction::Kind::GlobalLoad).total;
  return finding_at(narrow.heaviest, 1 - std::sqrt(width / 8),
                    fmt::format("a thread's global loads are {:.1f} bytes wide on average, and may be 16", width),
                    "load and store aligned vectors of 16 bytes, and treat the ends of a row apart");
}

Analysed find_stalls(const Subject& subject) {
  double all = 0;
  for (const Instruction& instruction : subject.kernel.code) {
    for (const auto& [reason, samples] : instruction.stalls) all += samples;
  }
  Analysed worst;
  for (const StallReason& reason : kStallReasons) {
    const Tally samples = tally(subject.kernel, [&](const Instruction& one) {
      const auto found = one.stalls.find(std::string(reason.name));
      return found == one.stalls.end() ? 0 : found->second;
    });
    const double part = samples.total / std::max(all, kFewestSamples);
    if (part < 0.2 || (worst && worst->share >= part * reason.weight)) continue;
    worst = finding_at(samples.heaviest, part * reason.weight,
                       fmt::format("in {:.0f}% of the samples a warp {} ({})", 100 * part, reason.meaning, reason.name),
                       std::string(reason.remedy));
  }
  return worst;
}

/// The time of the GEMMs on the ordinary float32 units.
double plain_gemm_microseconds(const Figures& figures) {
  return roofline({.gemm_flops = figures.work.gemm_flops}, figures.target).compute_microseconds;
}

Analysed find_idle_tensor_cores(const Figures& figures) {
  const auto any_has = [&](Instruction::Kind kind) {
    return std::ranges::any_of(figures.kernels, [&](const KernelFigures& kernel) { return kernel.has(kind); });
  };
  if (any_has(Instruction::Kind::Wgmma)) return std::nullopt;
  const Roofline limit = roofline(figures.work, figures.target);
  const std::string_view code = figures.kernels[0].has_machine_code ? "machine code" : "PTX";
  if (any_has(Instruction::Kind::WarpMma)) {
    if (!figures.target.features().wgmma || limit.memory_bound()) return std::nullopt;
    return finding_at({}, 0.35, fmt::format("the {} has warp MMAs and no warpgroup MMA", code),
                      "use wgmma, fed by TMA: mma.sync does not reach Hopper's full rate");
  }
  const KernelFigures& busiest = *std::ranges::max_element(figures.kernels, {}, &KernelFigures::warp_instructions);
  const Tally gemms = tally(busiest, [](const Instruction& one) {
    return contains(one.opcode, "FMA") || one.opcode.starts_with("fma") ? one.executions : 0;
  });
  const bool strict = figures.work.gemm_type == DType::F32 && !figures.work.tf32;
  const double plain = plain_gemm_microseconds(figures);
  return finding_at(gemms.heaviest, strict ? 0.4 : 1 - limit.microseconds() / plain,
                    fmt::format("the {} has no tensor-core instruction, and the GEMMs' {:.3g} GFLOP take at least "
                                "{:.3g} us on the other units",
                                code, 1e-9 * figures.work.gemm_flops, plain),
                    strict ? "split each float32 operand into two TF32 numbers, and make three MMAs of each product"
                           : "multiply tiles with wgmma or mma.sync, and accumulate in float32");
}

int launches_of(const Figures& figures) { return sum_over(figures.kernels, &KernelFigures::launches); }

Analysed find_launch_gaps(const Figures& figures, double microseconds) {
  const int launches = launches_of(figures);
  const double gaps = (launches - 1) * kLaunchMicroseconds;
  if (launches == 1) return std::nullopt;
  return finding_at({}, gaps / (figures.microseconds ? microseconds : microseconds + gaps),
                    fmt::format("{} launches, at about {:g} us each, share {} {:.3g} us", launches, kLaunchMicroseconds,
                                figures.microseconds ? "a time of" : "work of about", microseconds),
                    "fuse the launches, or give one launch the work of many");
}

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
