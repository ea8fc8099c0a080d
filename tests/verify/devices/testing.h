#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "ir/support/system.h"
#include "runtime/device/cache.h"
#include "runtime/device/device.h"
#include "runtime/device/launch_lines.h"
#include "verify/devices/open.h"

namespace warpsmith {

/// A test that runs on the simulator, and on a GPU where there is one.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !has_gpu()) GTEST_SKIP() << "no GPU";
    device = open_device(GetParam());
  }

  std::shared_ptr<Device> device;
};

#define ON_EACH_DEVICE(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("sim", "cuda"), [](const auto& test) { return test.param; })

/// While it lives, warpsmith's cache and store are in an empty folder.
class FreshCache : public TemporaryFolder {
 public:
  FreshCache() { setenv("WARPSMITH_CACHE_DIR", path.c_str(), 1); }
  ~FreshCache() { setenv("WARPSMITH_CACHE_DIR", outer_.c_str(), 1); }

 private:
  const std::string outer_ = cache_directory();
};

inline TensorSpec tensor(std::string name, Extents shape, DType dtype = DType::F32) {
  return TensorSpec::contiguous(std::move(name), dtype, std::move(shape));
}

/// A source with launch lines, for a vector `x` in and a vector `y` out.
inline Executable on_vectors(std::string text, int64_t length = 64) {
  return LaunchLines(source_named("test.cu", std::move(text))).bind({tensor("x", {length})}, {tensor("y", {length})});
}

template <class T>
std::vector<T> downloaded(Device& device, const void* data, size_t count) {
  std::vector<T> values(count);
  device.download(values.data(), data, count * sizeof(T));
  return values;
}

template <class Kind = InputError, class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace warpsmith
