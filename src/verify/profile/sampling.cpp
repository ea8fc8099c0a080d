// A few blocks on the simulator stand for the grid. Memory is zeros that cost nothing until they are touched.
#include <sys/mman.h>

#include <algorithm>

#include "ir/support/error.h"
#include "verify/devices/simulated_launch.h"
#include "verify/profile/figures.h"

namespace warpsmith::profiling {
namespace {

constexpr uint64_t kSampledBlocks = 3;
constexpr uint64_t kStepsOfOneBlock = 4'000'000;
/// One MMA is one step, and long to simulate.
constexpr double kMostFlopsOfOneBlock = 3e9;
constexpr double kSectorsOfDenseRequest = 4;

class Zeros {
 public:
  explicit Zeros(const Executable& executable) {
    for (const TensorSpec& spec : executable.inputs) inputs_.push_back(add(spec.name, spec.bytes(), true));
    for (const TensorSpec& spec : executable.outputs) outputs_.push_back(add(spec.name, spec.bytes(), false));
    workspace_ = add("workspace", executable.workspace_bytes, false);
  }

  RunPointers pointers() const { return {inputs_, outputs_, workspace_}; }

  sim::Memory memory;

 private:
  void* add(const std::string& name, int64_t bytes, bool read_only) {
    const size_t size = bytes + 1;
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) fail<Undecided>("there are no addresses left for {} MiB", bytes >> 20);
    owned_.emplace_back(data, [size](void* mapped) { munmap(mapped, size); });
    memory.add({name, data, static_cast<size_t>(bytes), read_only});
    return data;
  }

  std::vector<Memory> owned_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  void* workspace_ = nullptr;
};

/// The simulator lists only wasteful instructions, so each other request counts as `ordinary`.
Traffic scaled_traffic(const sim::Report& report, const std::vector<sim::Inefficiency>& wasteful,
                       std::string_view space, double ordinary, const Executable::Source& source) {
  const double scale = static_cast<double>(report.blocks_in_grid) / static_cast<double>(report.blocks_run);
  double requests = 0;
  for (const auto& [name, count] : report.instruction_classes) requests += name.ends_with(space) ? count : 0;
  Traffic traffic;
  for (const auto& [site, own_requests, actual, ideal] : wasteful) {
    const bool is_ptx = source.language == Executable::Source::Language::Ptx;
    traffic.excesses.push_back({is_ptx ? Place{source.name, site.ptx_line} : Place{site.file, site.line},
                                site.instruction, scale * actual, scale * ideal});
    traffic.total += scale * actual;
    requests -= own_requests;
  }
  traffic.total += scale * ordinary * std::max(requests, 0.0);
  return traffic;
}

void sample_kernel(const Compiled& compiled, const PackedLaunch& packed, const sim::Module& module, Zeros& zeros,
                   KernelFigures& kernel) {
  const Executable::Launch& launch = compiled.executable.launches[packed.index];
  const sim::Report report = simulate(compiled, packed, module, zeros.pointers(), zeros.memory,
                                      {.step_limit = kStepsOfOneBlock, .sample_blocks = kSampledBlocks});
  if (!report.finished) throw Undecided(sim::describe(report.findings.back()));
  for (const auto& [name, count] : report.instruction_classes) kernel.warp_instructions += count;
  kernel.warp_instructions *= static_cast<double>(report.blocks_in_grid) / static_cast<double>(report.blocks_run);
  const Executable::Source& source = compiled.executable.sources[launch.source];
  kernel.global = scaled_traffic(report, report.uncoalesced, ".global", kSectorsOfDenseRequest, source);
  kernel.shared = scaled_traffic(report, report.bank_conflicts, ".shared", 1, source);
}

}  // namespace

std::vector<std::string> sample_blocks(const Compiled& compiled, Figures& figures) {
  Zeros zeros(compiled.executable);
  const std::vector<PackedLaunch> launches = pack_launches(compiled);
  std::map<int, sim::Module> modules;
  std::vector<std::string> notes;
  for (KernelFigures& kernel : figures.kernels) {
    try {
      const bool multiplies = kernel.has(Instruction::Kind::Wgmma) || kernel.has(Instruction::Kind::WarpMma);
      if (multiplies && figures.work.gemm_flops > kMostFlopsOfOneBlock * static_cast<double>(kernel.blocks))
        throw Undecided("one block has too much work");
      const int source = compiled.executable.launches[kernel.first_launch].source;
      const Binary& binary = *compiled.binaries[source];
      sample_kernel(compiled, *std::ranges::find(launches, kernel.first_launch, &PackedLaunch::index),
                    modules.try_emplace(source, binary.ptx, binary.name).first->second, zeros, kernel);
    } catch (const Undecided& error) {
      notes.push_back(fmt::format("{} was not simulated, so its accesses are unknown: {}", kernel.name, error.what()));
    }
  }
  return notes;
}

}  // namespace warpsmith::profiling
