#include "runtime/device/gpu.h"

#include <algorithm>
#include <bit>

#include "runtime/device/diagnosis.h"

namespace warpsmith {
namespace {

/// Blocks up to this size are kept for reuse, since the driver takes far longer to make one than a small kernel runs.
constexpr int64_t kSmallBlockBytes = 1 << 20;
constexpr size_t kMostSpareBlocks = 64;

}  // namespace

std::shared_ptr<Gpu> Gpu::open(int ordinal) {
  static std::mutex mutex;
  static auto* const opened = new std::map<int, std::shared_ptr<Gpu>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Gpu>& gpu = (*opened)[ordinal];
  if (!gpu) gpu.reset(new Gpu(ordinal));
  return gpu;
}

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  cuda::check(driver_.device_count(&count), "count the GPUs");
  if (ordinal >= count) fail<Undecided>("there is no GPU cuda:{}; this machine has {}", ordinal, count);
  cuda::check(driver_.get_device(&handle_, ordinal), "open the GPU");
  const auto attribute = [&](cuda::DeviceAttribute which) {
    int value = 0;
    cuda::check(driver_.device_attribute(&value, which, handle_), "describe the GPU");
    return value;
  };
  std::array<char, 256> name = {};
  cuda::check(driver_.device_name(name.data(), name.size() - 1, handle_), "name the GPU");
  target_.name = name.data();
  target_.capability = 10 * attribute(cuda::kCapabilityMajor) + attribute(cuda::kCapabilityMinor);
  target_.multiprocessors = attribute(cuda::kMultiprocessors);
  target_.threads_per_multiprocessor = attribute(cuda::kThreadsPerMultiprocessor);
  target_.shared_bytes_per_block = attribute(cuda::kSharedBytesPerBlock);
  target_.l2_bytes = attribute(cuda::kL2Bytes);
  // Two transfers a cycle.
  target_.bytes_per_second = 2e3 * attribute(cuda::kMemoryKilohertz) * attribute(cuda::kMemoryBusBits) / 8;
  target_.cycles_per_second = 1e3 * attribute(cuda::kClockKilohertz);
}

std::string Gpu::bus_address() const {
  std::array<char, 32> text = {};
  cuda::check(driver_.device_bus(text.data(), text.size() - 1, handle_), "locate the GPU");
  return text.data();
}

cuda::Handle Gpu::context() {
  std::call_once(context_made_,
                 [&] { cuda::check(driver_.retain_primary_context(&context_, handle_), "start the GPU"); });
  return context_;
}

cuda::Handle Gpu::function(const Binary& binary, const KernelInfo& kernel) {
  const cuda::ContextScope scope(context());
  const std::lock_guard lock(mutex_);
  cuda::Handle& module = modules_[binary.key];
  if (module == nullptr) {
    std::array<char, 4096> log = {};
    std::array options = {cuda::kJitErrorLog, cuda::kJitErrorLogBytes};
    std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    const std::string& image = binary.cubin.empty() ? binary.ptx : binary.cubin;
    const int status = driver_.load_module(&module, image.c_str(), options.size(), options.data(), values.data());
    if (status != 0 && log[0] != '\0')
      fail_with(diagnosis_of_log(log.data()), "the driver refuses {}:\n{}", binary.name, log.data());
    cuda::check(status, "load " + binary.name);
  }
  cuda::Handle function = nullptr;
  cuda::check(driver_.get_function(&function, module, kernel.symbol.c_str()), "load the kernel " + kernel.name);
  return function;
}

Memory Gpu::allocate(int64_t bytes) {
  if (bytes <= kSmallBlockBytes) bytes = std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 256));
  void* data = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (auto spare = spare_blocks_.extract(bytes)) data = spare.mapped();
  }
  if (data == nullptr) {
    const cuda::ContextScope scope(context());
    const int status = driver_.allocate(&data, bytes);
    if (status == cuda::kOutOfMemory) {
      fail<Undecided>("the GPU has no room for {} MiB; {} MiB are free", bytes >> 20, free_bytes() >> 20);
    }
    cuda::check(status, "allocate memory");
  }
  return {data, [this, bytes](void* block) { release(block, bytes); }};
}

void Gpu::release(void* data, int64_t bytes) noexcept {
  const cuda::ContextScope scope(context_, driver_);
  driver_.synchronize.quietly();
  const std::lock_guard lock(mutex_);
  if (bytes <= kSmallBlockBytes && spare_blocks_.size() < kMostSpareBlocks) {
    spare_blocks_.emplace(bytes, data);
  } else {
    driver_.free.quietly(data);
  }
}

int64_t Gpu::free_bytes() {
  const cuda::ContextScope scope(context());
  size_t free = 0;
  size_t total = 0;
  cuda::check(driver_.memory_info(&free, &total), "measure the free memory");
  return static_cast<int64_t>(free);
}

void Gpu::upload(void* to, const void* host, int64_t bytes) {
  const cuda::ContextScope scope(context());
  if (bytes > 0) cuda::check(driver_.upload(to, host, bytes), "copy to the GPU");
}

void Gpu::download(void* host, const void* from, int64_t bytes) {
  const cuda::ContextScope scope(context());
  if (bytes > 0) cuda::check(driver_.download(host, from, bytes), "copy from the GPU");
}

void Gpu::copy(void* to, const void* from, int64_t bytes) {
  const cuda::ContextScope scope(context());
  if (bytes > 0) cuda::check(driver_.copy(to, from, bytes), "copy on the GPU");
}

void Gpu::fill(void* to, uint8_t byte, int64_t bytes) {
  const cuda::ContextScope scope(context());
  if (bytes > 0) cuda::check(driver_.fill(to, byte, bytes, nullptr), "fill memory");
}

void Gpu::synchronize() {
  const cuda::ContextScope scope(context());
  cuda::check(driver_.synchronize(), "wait for the GPU");
}

bool has_gpu() {
  try {
    int count = 0;
    return cuda::driver().device_count(&count) == 0 && count > 0;
  } catch (const Undecided&) {
    return false;
  }
}

}  // namespace warpsmith
