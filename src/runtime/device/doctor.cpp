#include "runtime/device/doctor.h"

#include <unistd.h>

#include <filesystem>

#include "ir/support/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/gpu.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/worker.h"

namespace warpsmith {
namespace {

/// `look` describes what it found, or throws.
template <class Look>
Component examine(std::string name, bool required, std::string_view remedy, Look look) {
  try {
    return {name, true, required, look()};
  } catch (const Error& error) {
    return {std::move(name), false, required, error.what(), std::string(remedy)};
  }
}

std::string describe_driver() {
  int version = 0;
  cuda::check(cuda::driver().version(&version), "tell its version");
  return fmt::format("for CUDA {}.{}", version / 1000, version % 1000 / 10);
}

std::string describe_gpus() {
  if (!has_gpu()) fail("kernels are verified on the simulator, and nothing is timed");
  int count = 0;
  cuda::check(cuda::driver().device_count(&count), "count the GPUs");
  std::vector<std::string> cards;
  for (int i = 0; i < count; ++i) {
    const Target& card = Gpu::open(i)->target();
    cards.push_back(fmt::format("cuda:{} {} ({}, {} SMs, {:.2f} TB/s)", i, card.name, card.architecture(),
                                card.multiprocessors, card.bytes_per_second / 1e12));
  }
  return join(cards, "; ");
}

std::string describe_nvrtc() {
  const std::string version = compiler_version();
  return fmt::format("{} at {}", version.substr(0, version.find(" (")), nvrtc_path());
}

std::string describe_headers() {
  const auto folders = cuda_include_folders();
  if (folders.empty()) fail("candidates that include cuda_fp16.h or CUB do not compile; warpsmith's own need none");
  return join(folders);
}

std::string describe_cache() {
  std::string directory = cache_directory();
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (!error && access(directory.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) fail("cannot write to {}: {}", directory, error.message());
  return directory;
}

}  // namespace

std::vector<Component> examine_machine() {
  return {
      examine("driver", false, "install NVIDIA's driver; in a container, pass the GPU in (--gpus all)",
              describe_driver),
      examine("gpu", false, "use a machine with an NVIDIA GPU, and check CUDA_VISIBLE_DEVICES", describe_gpus),
      examine("nvrtc", true, kNvrtcRemedy, describe_nvrtc),
      examine("headers", false, "install the CUDA toolkit, or `pip install nvidia-cuda-runtime nvidia-cuda-cccl`",
              describe_headers),
      examine("worker", true, "reinstall warpsmith, or set WARPSMITH_WORKER", [] { return worker_command("", "")[0]; }),
      examine("cache", false, "set WARPSMITH_CACHE_DIR to a folder that can be written", describe_cache),
  };
}

}  // namespace warpsmith
