#pragma once

#include <algorithm>
#include <vector>

#include "ir/support/parallel.h"
#include "runtime/device/device.h"
#include "runtime/device/kernels/element.cuh"

namespace warpsmith {

/// A job is a plain struct in namespace `sweeps` with `visit(index, Result&)` and a `Result` that has `merge`. Its text
/// is compiled into this library for the simulator's memory, and by NVRTC for a GPU's.
struct SweepCode {
  std::string_view job;   // the struct's name
  std::string_view text;  // the embedded file that defines it
};

sweeps::Array array_of(const void* data, DType dtype);
sweeps::Layout layout_of(const TensorSpec& spec);
/// A tensor on the host, moved from the layout `given`, which it has on the device, to the layout `wanted`.
std::vector<char> downloaded_as(Device& device, const void* data, const TensorSpec& given, const TensorSpec& wanted);

/// Compiles a job's kernel if `device` needs one, and keeps it for the life of the process.
void prepare_sweep(Device& device, SweepCode code);

int64_t sweep_blocks(const Device& device, int64_t count);
void launch_sweep(Device& device, SweepCode code, std::span<const std::byte> job, int64_t count,
                  std::span<std::byte> partials);

/// Visits every index below `count`, waits, and gives the merged result, which is the same from run to run.
template <class Job>
typename Job::Result sweep(Device& device, SweepCode code, const Job& job, int64_t count) {
  using Result = typename Job::Result;
  static_assert(sizeof(Result) % 8 == 0);
  std::vector<Result> partials(sweep_blocks(device, count));
  if (device.sweeps_on_host()) {
    parallel_for(partials.size(), [&](size_t block) {
      const int64_t share = ceil_div(count, static_cast<int64_t>(partials.size()));
      const int64_t begin = static_cast<int64_t>(block) * share;
      Result result;
      for (int64_t i = begin; i < std::min(count, begin + share); ++i) job.visit(i, result);
      partials[block] = result;
    });
  } else if (count > 0) {
    launch_sweep(device, code, std::as_bytes(std::span(&job, 1)), count, std::as_writable_bytes(std::span(partials)));
  }
  Result total;
  for (const Result& partial : partials) total.merge(partial);
  return total;
}

}  // namespace warpsmith
