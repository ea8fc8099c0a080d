#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/compile.h"
#include "warpsmith/error.h"

namespace warpsmith {

/// A CUstream; null is the default stream. Other devices run at once, unless it is from a Stopwatch's capture.
using Stream = void*;
/// Queues work on the stream that it is given.
using StreamWork = std::function<void(Stream)>;
using InputPointers = std::span<const void* const>;
using OutputPointers = std::span<void* const>;

/// A kernel went wrong while it ran: an illegal access, a trap, or a hazard that the simulator found.
class __attribute__((visibility("default"))) KernelFault : public Error {
 public:
  using Error::Error;
};

/// Device memory, aligned to 256 bytes. The host can read and write all but a CUDA device's.
using Memory = std::shared_ptr<void>;

/// An executable that is loaded on a device.
class Program {
 public:
  virtual ~Program() = default;

  /// Queues the launches. It neither allocates nor waits, so it can be captured in a CUDA graph, and several threads
  /// may call it at once; only an executable that `waits` is an exception. `workspace` has `workspace_bytes`, aligned
  /// to 256. On the simulator, a hazard is a KernelFault, and an unsupported instruction or the step limit is
  /// Undecided.
  virtual void run(InputPointers inputs, OutputPointers outputs, void* workspace, Stream stream) const = 0;

  const Compiled& compiled() const { return compiled_; }
  const Executable& executable() const { return compiled_.executable; }

 protected:
  explicit Program(Compiled compiled) : compiled_(std::move(compiled)) {}

 private:
  Compiled compiled_;
};

/// Times work by a device's own clock.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  /// Runs `work`, and waits. `lead_in` runs first, untimed, so that the GPU does not wait for the host to queue `work`.
  virtual double microseconds(const StreamWork& work, const StreamWork& lead_in = nullptr) = 0;
  /// Captures `work` in a CUDA graph or a command buffer, and gives the work of replaying it.
  virtual StreamWork capture(const StreamWork& work) = 0;
  /// The time of each launch of `work` when none overlaps another. Empty if the clock can't tell.
  virtual std::vector<double> each_launch(const StreamWork& /*work*/) { return {}; }
};

/// A GPU's primary context, whose memory and streams PyTorch shares, the simulator, or a Vulkan device.
class Device {
 public:
  virtual ~Device() = default;

  /// "cuda:N", "vulkan:N" or "sim", which `open_device` takes back.
  virtual std::string name() const = 0;
  virtual bool simulated() const = 0;
  /// Only such a device shares PyTorch's memory and streams. The others take the host's memory.
  virtual bool is_cuda() const { return !simulated(); }
  /// Times come only from a GPU.
  virtual bool is_timed() const { return is_cuda(); }
  virtual std::unique_ptr<Stopwatch> stopwatch() { throw Undecided("times come only from a GPU"); }
  /// Known without making a context, so compiling can start at once.
  virtual const Target& target() const = 0;
  /// What `load` needs.
  virtual CompileOptions compile_options() const { return {target(), !simulated(), simulated()}; }

  virtual std::unique_ptr<Program> load(Compiled compiled) = 0;

  /// Undecided if there is no room.
  virtual Memory allocate(int64_t bytes) = 0;
  /// The same for memory that only the device and the four functions below touch, which may be faster.
  virtual Memory allocate_private(int64_t bytes) { return allocate(bytes); }
  /// A device that copies the host's memory for each run makes a copy to keep. Runs use it while a result of the
  /// function lives, which is the caller's promise that the memory is as it was.
  virtual std::function<Memory()> keep(const void* /*host*/, int64_t /*bytes*/) {
    return [] { return nullptr; };
  }
  virtual int64_t free_bytes() = 0;
  /// These four are in order with the default stream. The host's memory may be used as soon as they return.
  virtual void upload(void* to, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* from, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, int64_t bytes) = 0;
  /// Waits for every stream; a KernelFault if a kernel failed.
  virtual void synchronize() = 0;

  /// Whether warpsmith's own fills and comparisons run as host loops, not as kernels.
  virtual bool sweeps_on_host() const { return false; }
  /// Host loops don't reach all private memory.
  virtual bool sweeps_reach(const void* /*memory*/) const { return true; }
};

inline Memory uploaded(Device& device, const void* host, int64_t bytes) {
  Memory memory = device.allocate(bytes);
  device.upload(memory.get(), host, bytes);
  return memory;
}

/// Room for each tensor, which `owner` keeps.
inline std::vector<void*> allocate_each(Device& device, const std::vector<TensorSpec>& specs,
                                        std::vector<Memory>& owner,
                                        Memory (Device::*allocate)(int64_t) = &Device::allocate) {
  std::vector<void*> pointers;
  for (const TensorSpec& spec : specs) pointers.push_back(owner.emplace_back((device.*allocate)(spec.bytes())).get());
  return pointers;
}

bool has_gpu();

}  // namespace warpsmith
