// The neighbour grid, by a counting sort. The count's atomic also gives each particle its rank in its cell.
#pragma once

#include <cub/device/device_scan.cuh>

#include "baseline.cuh"

constexpr int kSide = PROBLEM_CELLS + 2;
constexpr int kStarts = kSide * kSide * kSide + 1;

__device__ inline int cell_of(float3 position) {
  const auto along = [](float x) { return min(max(__float2int_rd(x), 0), PROBLEM_CELLS - 1) + 1; };
  return (along(position.x) * kSide + along(position.y)) * kSide + along(position.z);
}

/// The places of the particles in one of the nine columns of three cells round `cell`, from x to just before y.
__device__ inline int2 run_of(const int* starts, int cell, int column) {
  const int middle = cell + ((column / 3 - 1) * kSide + column % 3 - 1) * kSide;
  return {starts[middle - 1], starts[middle + 2]};
}

__global__ void count_cells(const float* __restrict__ position, int count, int* counts, int* __restrict__ ranks) {
  if (const int n = thread_number(); n < count) ranks[n] = atomicAdd(&counts[cell_of(row_of(position, n))], 1);
}

struct Cells {
  explicit Cells(int particles) : count(particles), ranks(allocate<int>(particles)) {
    check(cub::DeviceScan::ExclusiveSum(nullptr, scratch_bytes, counts, starts, kStarts));
    scratch = allocate<char>(scratch_bytes);
  }

  /// Afterwards, a particle's place is the start of its cell plus its rank.
  void sort(const float* position, cudaStream_t stream) {
    check(cudaMemsetAsync(counts, 0, kStarts * sizeof(int), stream));
    count_cells<<<blocks_for(count), kThreads, 0, stream>>>(position, count, counts, ranks);
    check(cub::DeviceScan::ExclusiveSum(scratch, scratch_bytes, counts, starts, kStarts, stream));
  }

  int count;
  int* ranks;
  int* counts = allocate<int>(kStarts);
  int* starts = allocate<int>(kStarts);
  char* scratch = nullptr;
  size_t scratch_bytes = 0;
};
