#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace warpsmith::sim {

/// Counts a launch's large allocations against Options::memory_limit.
class Budget {
 public:
  explicit Budget(uint64_t limit) : limit_(limit) {}
  /// Past the limit, the launch is Undecided.
  void charge(uint64_t bytes, std::string_view purpose);

 private:
  uint64_t limit_;
  std::atomic<uint64_t> used_ = 0;
};

struct FreeBytes {
  void operator()(void* bytes) const { std::free(bytes); }
};

/// Zeros that take no memory until they are written.
template <class T>
using LazyZeros = std::unique_ptr<T[], FreeBytes>;
void* allocate_zeros(uint64_t count, size_t size);

template <class T>
LazyZeros<T> lazy_zeros(uint64_t count) {
  return LazyZeros<T>(static_cast<T*>(allocate_zeros(count, sizeof(T[1]))));
}

}  // namespace warpsmith::sim
