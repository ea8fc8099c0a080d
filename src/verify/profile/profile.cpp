#include "verify/profile/profile.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/arguments.h"
#include "runtime/device/spirv.h"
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

/// The time of each launch, in the order in which they run.
std::vector<std::pair<size_t, double>> launch_times(Device& device, const Compiled& compiled,
                                                    const std::vector<InputRule>& rules) {
  const Executable& executable = compiled.executable;
  const auto program = device.load(compiled);
  std::vector<Memory> memory = {device.allocate_private(executable.workspace_bytes)};
  const std::vector<void*> inputs = allocate_each(device, executable.inputs, memory, &Device::allocate_private);
  const std::vector<void*> outputs = allocate_each(device, executable.outputs, memory, &Device::allocate_private);
  for (size_t n = 0; n < inputs.size(); ++n)
    random_fill(device, inputs[n], executable.inputs[n], n < rules.size() ? rules[n] : InputRule{}, Pattern::Signed, n);
  const RunPointers pointers = {{inputs.data(), inputs.size()}, outputs, memory[0].get()};
  const std::vector<double> times = device.stopwatch()->each_launch(
      [&](Stream stream) { program->run(pointers.inputs, outputs, pointers.workspace, stream); });
  const std::vector<PackedLaunch> launches = pack_launches(compiled);
  std::vector<std::pair<size_t, double>> found;
  const auto note = [&](size_t n, const RunPointers& /*now*/) {
    found.emplace_back(launches[n].index, times.at(found.size()));
  };
  run_launches(executable, launches, pointers, note, [](const char* /*condition*/) { return false; });
  return found;
}

/// Vulkan shows neither machine code nor counters, so there are times and no findings.
Profile profile_shaders(Device& device, const Compiled& compiled, const ProfileOptions& options) {
  const std::vector<Executable::Launch>& launches = compiled.executable.launches;
  Profile result{.device = fmt::format("{} ({})", device.name(), device.target().name),
                 .microseconds = options.microseconds,
                 .instruments = {"compiler"},
                 .notes = {"Vulkan tells no rates, machine code or counters, so there is no roofline and no analysis"}};
  std::vector<std::pair<size_t, double>> times;
  if (options.runs && device.is_timed()) {
    const Measurement timed = Worker::shared(device.name()).race({&compiled, 1}, {options.rules})[0];
    if (!timed.ran()) throw KernelFault(timed.failure);
    if (!result.microseconds) result.microseconds = timed.microseconds;
    if (!compiled.executable.waits()) times = launch_times(device, compiled, options.rules);
    result.instruments.emplace_back("timestamps");
  }
  for (const profiling::KernelFigures& kernel : kernels_of(compiled)) {
    const Executable::Launch& first = launches[kernel.first_launch];
    const ShaderFacts facts = read_spirv(compiled.binaries[first.source]->spirv);
    Profile::Kernel& row = result.kernels.emplace_back(Profile::Kernel{
        first.kernel, kernel.launches, kernel.blocks, kernel.threads, 0, static_cast<int>(facts.shared_bytes)});
    row.tensor_cores = std::ranges::count(facts.needs, ShaderFacts::kCooperativeMatrices) > 0;
    for (const auto& [n, time] : times) {
      if (launches[n].kernel == first.kernel && launches[n].grid == first.grid)
        row.microseconds = row.microseconds.value_or(0) + time;
    }
  }
  return result;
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
  if (device->target().features().glsl)
    return profile_shaders(*device, compile(std::move(executable), device->compile_options()), options);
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
