#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "ir/support/error.h"
#include "runtime/device/arguments.h"
#include "runtime/device/device.h"
#include "verify/devices/open.h"
#include "verify/devices/simulated_launch.h"

namespace warpsmith {
namespace {

constexpr size_t kMostModulesKept = 64;

class SimulatedDevice final : public Device, public std::enable_shared_from_this<SimulatedDevice> {
 public:
  explicit SimulatedDevice(SimulatorOptions options) : options_(std::move(options)) {}

  std::string name() const override { return "sim"; }
  bool simulated() const override { return true; }
  const Target& target() const override { return options_.target; }
  bool sweeps_on_host() const override { return !options_.sweeps_as_kernels; }
  const SimulatorOptions& options() const { return options_; }

  std::unique_ptr<Program> load(Compiled compiled) override;

  Memory allocate(int64_t bytes) override {
    const size_t padded = (bytes / 256 + 1) * 256;
    void* data = bytes <= free_bytes() ? std::aligned_alloc(256, padded) : nullptr;
    if (data == nullptr) fail<Undecided>("the simulator has no room for {} MiB", bytes >> 20);
    const std::lock_guard lock(mutex_);
    blocks_[data] = bytes;
    used_ += bytes;
    return {data, [self = shared_from_this()](void* block) { self->release(block); }};
  }
  int64_t free_bytes() override {
    const std::lock_guard lock(mutex_);
    return sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE) - used_;
  }
  void upload(void* to, const void* host, int64_t bytes) override { copy(to, host, bytes); }
  void download(void* host, const void* from, int64_t bytes) override { copy(host, from, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void fill(void* to, uint8_t byte, int64_t bytes) override {
    if (bytes > 0) std::memset(to, byte, bytes);
  }
  void synchronize() override {}

  std::shared_ptr<const sim::Module> module(const Binary& binary) {
    const std::lock_guard lock(mutex_);
    if (const auto found = modules_.find(binary.key); found != modules_.end()) return found->second;
    if (modules_.size() >= kMostModulesKept) modules_.clear();
    auto parsed = std::make_shared<const sim::Module>(binary.ptx, binary.name);
    return modules_[binary.key] = std::move(parsed);
  }

  void add_every_block(sim::Memory& memory) {
    const std::lock_guard lock(mutex_);
    for (const auto& [data, bytes] : blocks_) memory.add({"memory", data, static_cast<size_t>(bytes)});
  }

  /// Held during a run, since a module's variables are shared.
  std::mutex running;

 private:
  void release(void* block) {
    const std::lock_guard lock(mutex_);
    used_ -= blocks_.extract(block).mapped();
    std::free(block);
  }

  SimulatorOptions options_;
  std::mutex mutex_;
  std::map<void*, int64_t> blocks_;
  int64_t used_ = 0;
  std::map<std::string, std::shared_ptr<const sim::Module>> modules_;
};

class SimulatedProgram final : public Program {
 public:
  SimulatedProgram(std::shared_ptr<SimulatedDevice> device, Compiled code)
      : Program(std::move(code)), device_(std::move(device)), launches_(pack_launches(compiled())) {
    for (const auto& binary : compiled().binaries) modules_.push_back(device_->module(*binary));
  }

  void run(InputPointers inputs, OutputPointers outputs, void* workspace, Stream /*stream*/) const override {
    const RunPointers pointers = {inputs, outputs, workspace};
    check_pointers(executable(), pointers);
    const std::lock_guard lock(device_->running);
    sim::Memory memory;
    if (device_->options().sweeps_as_kernels) device_->add_every_block(memory);
    add_tensors(memory, executable(), pointers);
    run_launches(
        executable(), launches_, pointers, [&](size_t n, const RunPointers& now) { launch(launches_[n], now, memory); },
        [](const char* condition) { return *condition != 0; });
  }

 private:
  void launch(const PackedLaunch& packed, const RunPointers& pointers, sim::Memory& memory) const {
    const Executable::Launch& launch = executable().launches[packed.index];
    const SimulatorOptions& options = device_->options();
    for (const auto& [address, bytes] : packed.clears) device_->fill(address.in(pointers), 0, bytes);

    const sim::Report report = simulate(
        compiled(), packed, *modules_[launch.source], pointers, memory,
        {.hazards = options.find_hazards, .step_limit = options.step_limit, .sample_blocks = options.sample_blocks});
    if (options.on_instructions) {
      std::vector<std::string> classes;
      for (const auto& [name, count] : report.instruction_classes) classes.push_back(name);
      options.on_instructions(classes);
    }
    if (report.findings.empty()) return;
    // The data that an earlier launch makes in its other blocks is missing.
    using Kind = sim::Finding::Kind;
    if (const Kind kind = report.findings[0].kind;
        options.sample_blocks != 0 && packed.index > 0 && (kind == Kind::OutOfBounds || kind == Kind::Trap)) {
      fail<Undecided>("{} needs more than a sample of the launches before it", launch.kernel);
    }
    throw_findings("in " + launch.kernel, report.findings);
  }

  std::shared_ptr<SimulatedDevice> device_;
  std::vector<PackedLaunch> launches_;
  std::vector<std::shared_ptr<const sim::Module>> modules_;
};

std::unique_ptr<Program> SimulatedDevice::load(Compiled compiled) {
  return std::make_unique<SimulatedProgram>(shared_from_this(), std::move(compiled));
}

}  // namespace

std::shared_ptr<Device> open_simulator(SimulatorOptions options) {
  return std::make_shared<SimulatedDevice>(std::move(options));
}

}  // namespace warpsmith
