#include <optional>
#include <utility>

#include "runtime/device/arguments.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/gpu.h"
#include "runtime/device/graph_loops.h"

namespace warpsmith {
namespace {

constexpr cuda::LaunchAttribute kDependentLaunch = {cuda::kProgrammaticStreamSerialization, {1}};
constexpr cuda::LaunchAttribute kCooperativeLaunch = {cuda::kCooperative, {1}};
constexpr int kSharedBytesWithoutOptIn = 48 << 10;

class GpuProgram final : public Program {
 public:
  GpuProgram(Gpu& gpu, Compiled code)
      : Program(std::move(code)), context_(gpu.context()), launches_(pack_launches(compiled())) {
    const cuda::ContextScope scope(context_);
    for (const PackedLaunch& packed : launches_) {
      const Executable::Launch& launch = executable().launches[packed.index];
      cuda::Handle function = gpu.function(*compiled().binaries[launch.source], compiled().kernel(launch));
      opt_in(function, launch, gpu.target());
      const bool dependent = launch.dependent && gpu.target().features().dependent_launch && packed.clears.empty();
      const cuda::LaunchConfig config = {launch.grid,
                                         launch.block,
                                         launch.shared_bytes,
                                         nullptr,
                                         launch.cooperative ? &kCooperativeLaunch : &kDependentLaunch,
                                         dependent || launch.cooperative ? 1U : 0U};
      steps_.push_back({packed, function, config});
    }
    if (executable().waits() && GraphLoops::are_supported()) loops_.emplace(gpu);
  }

  void run(InputPointers inputs, OutputPointers outputs, void* workspace, Stream stream) const override {
    const RunPointers pointers = {inputs, outputs, workspace};
    check_pointers(executable(), pointers);
    const cuda::ContextScope scope(context_);
    bool follows_launch = true;
    const RepeatOnDevice in_graph = [&](const WhileLoop& loop) {
      Stream outer = stream;
      const Repeated repeated = loops_->repeat(outer, loop, [&](Stream inner) {
        stream = inner;
        follows_launch = false;
        loop.step();
      });
      stream = outer;
      follows_launch = false;
      return repeated;
    };
    run_launches(
        executable(), launches_, pointers,
        [&](size_t n, const RunPointers& now) { launch(steps_[n], now, stream, std::exchange(follows_launch, true)); },
        [&](const char* condition) { return holds(condition, stream); }, loops_ ? in_graph : nullptr);
  }

 private:
  struct Step {
    const PackedLaunch& packed;
    cuda::Handle function;
    cuda::LaunchConfig config;
  };

  void opt_in(cuda::Handle function, const Executable::Launch& launch, const Target& target) const {
    int fixed = 0;
    cuda::check(driver_.function_attribute(&fixed, cuda::kStaticSharedBytes, function), "describe a kernel");
    const int64_t total = int64_t{fixed} + launch.shared_bytes;
    if (total > target.shared_bytes_per_block) {
      fail_with({.symptoms = {Symptom::Oversized}}, "{} needs {} bytes of shared memory, and {} has {}", launch.kernel,
                total, target.name, target.shared_bytes_per_block);
    }
    // The most there is, since other programs may launch the same function with other sizes.
    if (total > kSharedBytesWithoutOptIn) {
      cuda::check(
          driver_.set_function_attribute(function, cuda::kMaxDynamicSharedBytes, target.shared_bytes_per_block - fixed),
          "allow a kernel its shared memory");
    }
    // A card that has no clusters of 16 refuses the launch that asks for one.
    if (target.features().clusters) driver_.set_function_attribute(function, cuda::kNonPortableClusterSize, 1);
  }

  void launch(const Step& step, const RunPointers& pointers, Stream stream, bool follows_launch) const {
    using Kind = PackedLaunch::Argument::Kind;
    for (const auto& [address, bytes] : step.packed.clears) {
      if (bytes > 0) cuda::check(driver_.fill(address.in(pointers), 0, bytes, stream), "clear a scratch buffer");
    }
    std::array<void*, Executable::kMaxArguments> parameters;
    std::array<void*, Executable::kMaxArguments> addresses;
    std::array<cuda::TensorMap, Executable::kMaxTensorMaps> maps;
    for (size_t i = 0; i < step.packed.arguments.size(); ++i) {
      const PackedLaunch::Argument& argument = step.packed.arguments[i];
      if (argument.kind == Kind::Number) {
        parameters[i] = const_cast<uint64_t*>(&argument.bits);
      } else if (argument.kind == Kind::Pointer) {
        addresses[i] = argument.address.in(pointers);
        parameters[i] = &addresses[i];
      } else {
        encode(maps[argument.bits], step.packed.maps[argument.bits], argument.address.in(pointers));
        parameters[i] = &maps[argument.bits];
      }
    }
    cuda::LaunchConfig config = step.config;
    config.stream = stream;
    if (!follows_launch && config.attributes == &kDependentLaunch) config.attribute_count = 0;
    if (const int status = driver_.launch(&config, step.function, parameters.data(), nullptr); status != 0) {
      refuse(status, executable().launches[step.packed.index].kernel);
    }
  }

  bool holds(const char* condition, Stream stream) const {
    if (cuda::is_capturing(stream)) fail("a CUDA graph can hold a while loop or a cond only from CUDA 12.4 on");
    uint8_t value = 0;
    cuda::check(driver_.download_on_stream(&value, condition, 1, stream), "read a loop's condition");
    cuda::check(driver_.await_stream(stream), "wait for a loop's condition");
    return value != 0;
  }

  [[noreturn]] static void refuse(int status, const std::string& kernel) {
    try {
      cuda::throw_status(status, "launch " + kernel);
    } catch (const Undecided& error) {
      if (status == cuda::kOutOfMemory) throw;
      throw InputError(error.what());
    }
  }

  void encode(cuda::TensorMap& map, const PackedTensorMap& packed, void* address) const {
    cuda::check(driver_.encode_tensor_map(&map, packed.element_type, packed.rank, address, packed.sizes.data(),
                                          packed.byte_strides.data(), packed.box.data(), packed.element_strides.data(),
                                          0, packed.swizzle, cuda::kL2Promotion128, 0),
                "make a tensor map");
  }

  const cuda::Driver& driver_ = cuda::driver();
  cuda::Handle context_;
  const std::vector<PackedLaunch> launches_;
  std::vector<Step> steps_;
  std::optional<GraphLoops> loops_;
};

}  // namespace

std::unique_ptr<Program> Gpu::load(Compiled compiled) {
  return std::make_unique<GpuProgram>(*this, std::move(compiled));
}

}  // namespace warpsmith
