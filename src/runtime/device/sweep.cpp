#include "runtime/device/sweep.h"

#include <cstring>
#include <map>
#include <mutex>

#include "ir/support/error.h"
#include "runtime/device/cache.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

constexpr int kSweepThreads = 128;
constexpr int64_t kHostBlockElements = 1 << 18;

Executable sweep_executable(SweepCode code, int64_t job_bytes, int64_t partial_bytes, int64_t blocks, int64_t count) {
  using Buffer = Executable::Buffer;
  return {.sources = {{fmt::format("{}.cu", code.job)}},
          .inputs = {TensorSpec::contiguous("job", DType::U8, {job_bytes})},
          .outputs = {TensorSpec::contiguous("partials", DType::U8, {partial_bytes})},
          .launches = {
              {.kernel = fmt::format("warpsmith::sweeps::sweep<warpsmith::sweeps::{}, {}>", code.job, kSweepThreads),
               .grid = {static_cast<uint32_t>(blocks), 1, 1},
               .block = {kSweepThreads, 1, 1},
               .arguments = {Buffer{Buffer::Kind::Input}, Buffer{Buffer::Kind::Output}, count}}}};
}

std::shared_ptr<const Binary> sweep_binary(const Device& device, SweepCode code) {
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<const Binary> binary;
  };
  static std::mutex mutex;
  static auto* const slots = new std::map<std::string, Slot>;
  std::unique_lock table_lock(mutex);
  Slot& slot = (*slots)[fmt::format("{} {} {}", code.job, device.target().architecture(), device.simulated())];
  table_lock.unlock();

  const std::lock_guard lock(slot.mutex);
  if (!slot.binary) {
    Executable executable = sweep_executable(code, 0, 0, 1, 0);
    std::string& text = executable.sources[0].text;
    text = fmt::format("{}{}{}", embedded::element_kernels(), code.text, embedded::sweep_kernels());
    // The host's includes are never read here.
    for (size_t at = 0; (at = text.find("#include", at)) != std::string::npos;)
      text.erase(at, text.find('\n', at) - at);
    CompileOptions options = device.compile_options();
    options.cache = kSweepCache;
    slot.binary = compile(std::move(executable), options).binaries[0];
  }
  return slot.binary;
}

}  // namespace

sweeps::Array array_of(const void* data, DType dtype) {
  static_assert(static_cast<int>(DType::F64) == static_cast<int>(sweeps::Type::F64));
  return {const_cast<void*>(data), static_cast<sweeps::Type>(dtype)};
}

sweeps::Layout layout_of(const TensorSpec& spec) {
  sweeps::Layout layout;
  if (spec.numel() == 0) return layout;
  for (size_t d = spec.shape.size(); d-- > 0;) {
    if (spec.shape[d] == 1) continue;
    const int inner = layout.rank - 1;
    if (inner >= 0 && spec.strides[d] == layout.sizes[inner] * layout.strides[inner]) {
      layout.sizes[inner] *= spec.shape[d];
      continue;
    }
    if (layout.rank == sweeps::Layout::kMaxRank) {
      fail<Undecided>("{} has more than {} dimensions that can't be merged", spec.name, sweeps::Layout::kMaxRank);
    }
    layout.sizes[layout.rank] = spec.shape[d];
    layout.strides[layout.rank++] = spec.strides[d];
  }
  return layout;
}

std::vector<char> downloaded_as(Device& device, const void* data, const TensorSpec& given, const TensorSpec& wanted) {
  std::vector<char> bytes(given.bytes());
  device.download(bytes.data(), data, given.bytes());
  if (given.strides == wanted.strides) return bytes;
  std::vector<char> moved(wanted.bytes());
  const sweeps::Layout from = layout_of(given);
  const sweeps::Layout to = layout_of(wanted);
  const int width = size_of(given.dtype);
  for (int64_t i = 0, count = given.numel(); i < count; ++i) {
    std::memcpy(&moved[to.offset(i) * width], &bytes[from.offset(i) * width], width);
  }
  return moved;
}

void prepare_sweep(Device& device, SweepCode code) {
  if (!device.sweeps_on_host()) sweep_binary(device, code);
}

int64_t sweep_blocks(const Device& device, int64_t count) {
  if (device.sweeps_on_host()) return ceil_div(count, kHostBlockElements);
  return std::min<int64_t>(ceil_div(count, 4 * kSweepThreads), 16 * device.target().multiprocessors);
}

void launch_sweep(Device& device, SweepCode code, std::span<const std::byte> job, int64_t count,
                  std::span<std::byte> partials) {
  const auto job_bytes = static_cast<int64_t>(job.size());
  const auto partial_bytes = static_cast<int64_t>(partials.size());
  const auto program =
      device.load({sweep_executable(code, job_bytes, partial_bytes, sweep_blocks(device, count), count),
                   {sweep_binary(device, code)}});
  const Memory job_copy = device.allocate(job_bytes);
  const Memory results = device.allocate(partial_bytes);
  device.upload(job_copy.get(), job.data(), job_bytes);
  program->run(std::array<const void*, 1>{job_copy.get()}, std::array{results.get()}, nullptr, nullptr);
  device.download(partials.data(), results.get(), partial_bytes);
}

}  // namespace warpsmith
