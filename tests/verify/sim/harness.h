#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "verify/sim/simulator.h"

namespace warpsmith::sim {

/// tests/verify/sim/kernels/NAME.cu, compiled once by NVRTC.
const Module& kernels(const std::string& name);

/// A kernel `k(.u64 data)` around `body`, with registers %p, %h, %r, %f, %d and %rd numbered 0 to 15.
/// %rd15 is `data` and %r15 the thread's index.
Module ptx_kernel(const std::string& body, const std::string& declarations = "");

/// One launch, with the memory that it needs. Arguments are added in the kernel's order.
class Call {
 public:
  Call(const Module& module, std::string kernel, uint32_t blocks, uint32_t threads);

  /// A copy of `values` that is not passed to the kernel, for a tensor map to point to.
  template <class T>
  T* hold(const std::vector<T>& values) {
    return static_cast<T*>(allocate(values.data(), values.size() * sizeof(T), true));
  }
  template <class T>
  T* buffer(const std::vector<T>& values) {
    return pass(hold(values));
  }
  /// A buffer that counts as never written.
  template <class T>
  T* output(size_t count) {
    return pass(static_cast<T*>(allocate(nullptr, count * sizeof(T), false)));
  }
  template <class T>
  T pass(const T& value) {
    pass_bytes(&value, sizeof value);
    return value;
  }

  Report run();
  /// Runs, and expects no finding.
  Report run_clean();

  Launch launch;
  Options options;
  Memory memory;

 private:
  void* allocate(const void* values, size_t bytes, bool initialised);
  void pass_bytes(const void* value, size_t bytes);

  const Module& module_;
  size_t arguments_ = 0;
  std::vector<std::vector<std::byte>> storage_;
};

/// Every finding, as a person would read it.
std::string findings_text(const Report& report);

/// Seeded whole numbers from `lowest` to `highest`, on which float arithmetic is exact.
std::vector<float> small_integers(size_t count, int lowest, int highest, uint32_t seed);

}  // namespace warpsmith::sim
