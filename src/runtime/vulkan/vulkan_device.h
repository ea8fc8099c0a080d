#pragma once

#include <map>

#include "runtime/device/device.h"
#include "runtime/vulkan/pipeline.h"

namespace warpsmith::vulkan {

/// Somewhere in a buffer.
struct Place {
  const Buffer* buffer = nullptr;
  int64_t offset = 0;

  VkDeviceAddress address() const { return buffer->address + offset; }
};

/// Kernels use its own memory where it lies. Any other pointer is the host's, and is copied for each run.
class VulkanDevice final : public Device, public std::enable_shared_from_this<VulkanDevice> {
 public:
  /// What turns GLSL into SPIR-V. A device that runs only what was compiled before needs none.
  struct Compiler {
    CompileOptions::Builder build;
    std::string version;
  };

  VulkanDevice(std::unique_ptr<Context> context, int ordinal, Compiler compiler);

  std::string name() const override { return "vulkan:" + std::to_string(ordinal_); }
  bool simulated() const override { return false; }
  bool is_cuda() const override { return false; }
  bool is_timed() const override;
  std::unique_ptr<Stopwatch> stopwatch() override;
  const Target& target() const override { return target_; }
  CompileOptions compile_options() const override { return {.target = target_, .builder = build_}; }
  bool sweeps_on_host() const override { return true; }
  bool sweeps_reach(const void* memory) const override;

  std::unique_ptr<Program> load(Compiled compiled) override;
  Memory allocate(int64_t bytes) override { return allocate(bytes, Buffer::Kind::Mapped); }
  Memory allocate_private(int64_t bytes) override { return allocate(bytes, Buffer::Kind::Private); }
  std::function<Memory()> keep(const void* host, int64_t bytes) override;
  int64_t free_bytes() override;
  void upload(void* to, const void* host, int64_t bytes) override { copy(to, host, bytes); }
  void download(void* host, const void* from, int64_t bytes) override { copy(host, from, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, uint8_t byte, int64_t bytes) override;
  void synchronize() override {}

  /// Programs with the same kernel share one, as the sizes of a family do.
  std::shared_ptr<const Pipeline> pipeline(const Binary& binary);

  /// The rest is for a caller that holds the context's mutex.
  Context& context() const { return *context_; }
  /// Of a pointer that `allocate` or `allocate_private` gave.
  std::optional<Place> own_place(const void* pointer) const;
  /// Of the copy of host memory that is kept.
  std::optional<Place> kept_place(const void* host, int64_t bytes) const;
  /// Private memory for the copies that one run needs, by their number. The next run takes the same.
  const Buffer& temporary(size_t number, int64_t bytes);
  void write(Place to, const void* host, int64_t bytes);
  void read(void* host, Place from, int64_t bytes);

 private:
  struct Block {
    Buffer buffer;
    int64_t lead = 0;  // bytes before what the pointer stands for
    int64_t bytes = 0;
  };
  using Blocks = std::multimap<const char*, Block>;

  Memory allocate(int64_t bytes, Buffer::Kind kind);
  Memory entered(Blocks& blocks, const char* pointer, Block block, Memory reservation = nullptr);
  void move(Place to, Place from, int64_t bytes);
  Place staging();

  std::unique_ptr<Context> context_;
  int ordinal_;
  Target target_;
  CompileOptions::Builder build_;
  Blocks own_;
  Blocks kept_;
  std::map<size_t, Buffer> temporaries_;
  Buffer staging_;
  std::map<std::string, std::weak_ptr<const Pipeline>> pipelines_;
};

}  // namespace warpsmith::vulkan
