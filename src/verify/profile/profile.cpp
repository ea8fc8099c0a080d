#include "verify/profile/profile.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/arguments.h"
#include "runtime/device/worker.h"
#include "verify/profile/figures.h"

namespace warpsmith {
namespace {

constexpr size_t kLongestCode = 160;

std::vector<profiling::KernelFigures> kernels_of(const Compiled& compiled) {
  const std::vector<Executable::Launch>& launches = compiled.executable.launches;
  std::vector<profiling::KernelFigures> kernels;
  for (const PackedLaunch& packed : pack_launches(compiled)) {
    const Executable::Launch& launch = launches[packed.index];
    const auto known = std::ranges::find_if(kernels, [&](const profiling::KernelFigures& kernel) {
      const Executable::Launch& first = launches[kernel.first_launch];
      return first.kernel == launch.kernel && first.grid == launch.grid && first.block == launch.block;
    });
    if (known != kernels.end()) {
      ++known->launches;
      continue;
    }
    kernels.push_back({launch.kernel, packed.index, 1, int64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2],
                       static_cast<int>(launch.block[0] * launch.block[1] * launch.block[2]),
                       static_cast<int>(launch.shared_bytes)});
  }
  if (kernels.empty()) fail("there is nothing to profile: every launch has an empty grid");
  return kernels;
}

/// The compiler may put a folder before a source's name.
void quote_line(const Executable& executable, Profile::Finding& finding) {
  for (const Executable::Source& source : executable.sources) {
    if (finding.file != source.name && !finding.file.ends_with("/" + source.name)) continue;
    const std::vector<std::string_view> lines = lines_in(source.text);
    if (finding.line < 1 || finding.line > std::ssize(lines)) continue;
    const std::string_view line = lines[finding.line - 1];
    finding.file = source.name;
    finding.code = line.substr(std::min(line.find_first_not_of(" \t"), line.size()), kLongestCode);
  }
}

}  // namespace

Profile profile(const std::shared_ptr<Device>& device, Executable executable, const Work& work,
                const ProfileOptions& options) {
  const auto report = [&](const std::string& step) {
    if (options.progress) options.progress(step);
  };
  report("compiling");
  const Compiled compiled = compile(std::move(executable), {device->target(), true, true});
  profiling::Figures figures{device->target(), work, options.microseconds, kernels_of(compiled)};
  std::vector<std::string> instruments = {"compiler"};
  std::vector<std::string> notes;
  if (profiling::read_code(compiled, figures)) {
    instruments.emplace_back("disassembler");
  } else {
    notes.emplace_back("nvdisasm was not found or could not read the code, so the PTX stands for the machine code");
  }

  const bool on_gpu = options.runs && !device->simulated();
  if (on_gpu && !figures.microseconds) {
    report("timing");
    const Measurement timed = Worker::shared(device->name()).race({&compiled, 1}, {options.rules})[0];
    if (!timed.ran()) throw KernelFault(timed.failure);
    figures.microseconds = timed.microseconds;
  }
  if (on_gpu && options.counters) {
    report("reading the GPU's counters");
    try {
      profiling::count_events(compiled, device->name(), options, figures);
      instruments.emplace_back("nsight-compute");
    } catch (const Undecided& error) {
      notes.push_back(fmt::format("Nsight Compute gave no counters, so stalls are unknown: {}", error.what()));
    }
  }
  if (options.runs && instruments.back() != "nsight-compute") {
    report("simulating a few blocks");
    const std::vector<std::string> skipped = profiling::sample_blocks(compiled, figures);
    if (skipped.size() < figures.kernels.size()) instruments.emplace_back("simulator");
    notes.insert(notes.end(), skipped.begin(), skipped.end());
  }

  Profile result = profiling::diagnose(figures);
  result.device = device->simulated() ? device->name() : fmt::format("{} ({})", device->name(), device->target().name);
  result.instruments = std::move(instruments);
  result.notes.insert(result.notes.end(), notes.begin(), notes.end());
  for (Profile::Finding& finding : result.findings) quote_line(compiled.executable, finding);
  return result;
}

}  // namespace warpsmith
