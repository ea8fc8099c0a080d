#include "ir/support/parallel.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace warpsmith {

void parallel_for(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto drain = [&] {
    for (size_t n = next++; n < count; n = next++) {
      try {
        work(n);
      } catch (...) {
        errors[n] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t n = 1; n < std::min<size_t>(count, std::thread::hardware_concurrency()); ++n)
      helpers.emplace_back(drain);
    drain();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace warpsmith
