#pragma once

#include <map>
#include <mutex>

#include "runtime/device/device.h"
#include "runtime/device/driver.h"

namespace warpsmith {

class Gpu final : public Device {
 public:
  /// It lives as long as the process: a captured graph may use its code after every Program is gone.
  static std::shared_ptr<Gpu> open(int ordinal);

  std::string name() const override { return "cuda:" + std::to_string(ordinal_); }
  bool simulated() const override { return false; }
  const Target& target() const override { return target_; }

  std::unique_ptr<Stopwatch> stopwatch() override;

  std::unique_ptr<Program> load(Compiled compiled) override;
  Memory allocate(int64_t bytes) override;
  int64_t free_bytes() override;
  void upload(void* to, const void* host, int64_t bytes) override;
  void download(void* host, const void* from, int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, uint8_t byte, int64_t bytes) override;
  void synchronize() override;

  /// Like "0000:3b:00.0".
  std::string bus_address() const;
  /// Made by the first call.
  cuda::Handle context();
  /// Loads the binary if need be. An InputError if the driver refuses it.
  cuda::Handle function(const Binary& binary, const KernelInfo& kernel);

 private:
  explicit Gpu(int ordinal);
  void release(void* data, int64_t bytes) noexcept;

  const cuda::Driver& driver_ = cuda::driver();
  int ordinal_;
  int handle_ = 0;
  Target target_;
  std::once_flag context_made_;
  cuda::Handle context_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, cuda::Handle> modules_;
  std::multimap<int64_t, void*> spare_blocks_;
};

}  // namespace warpsmith
