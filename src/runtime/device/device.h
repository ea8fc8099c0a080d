#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/compile.h"
#include "warpsmith/error.h"

namespace warpsmith {

/// A CUstream; null is the default stream. Other devices ignore it and run at once.
using Stream = void*;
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

/// A GPU's primary context, whose memory and streams PyTorch shares, the simulator, or a Vulkan device.
class Device {
 public:
  virtual ~Device() = default;

  /// "cuda:N", "vulkan:N" or "sim", which `open_device` takes back.
  virtual std::string name() const = 0;
  virtual bool simulated() const = 0;
  /// Only such a device has streams, graphs and a timer. The others take the host's memory.
  virtual bool is_cuda() const { return !simulated(); }
  /// Known without making a context, so compiling can start at once.
  virtual const Target& target() const = 0;
  /// What `load` needs.
  virtual CompileOptions compile_options() const { return {target(), !simulated(), simulated()}; }

  virtual std::unique_ptr<Program> load(Compiled compiled) = 0;

  /// Undecided if there is no room.
  virtual Memory allocate(int64_t bytes) = 0;
  /// The same for memory that only the device and the four functions below touch, which may be faster.
  virtual Memory allocate_private(int64_t bytes) { return allocate(bytes); }
  /// Promises that the host's memory stays as it is, so that a device which copies it for a run may keep the copy. The
  /// promise ends with the result.
  virtual Memory keep(const void* /*host*/, int64_t /*bytes*/) { return nullptr; }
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
};

inline Memory uploaded(Device& device, const void* host, int64_t bytes) {
  Memory memory = device.allocate(bytes);
  device.upload(memory.get(), host, bytes);
  return memory;
}

/// Room for each tensor, which `owner` keeps.
inline std::vector<void*> allocate_each(Device& device, const std::vector<TensorSpec>& specs,
                                        std::vector<Memory>& owner) {
  std::vector<void*> pointers;
  for (const TensorSpec& spec : specs) pointers.push_back(owner.emplace_back(device.allocate(spec.bytes())).get());
  return pointers;
}

bool has_gpu();

}  // namespace warpsmith
