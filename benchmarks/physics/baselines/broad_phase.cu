// A thread takes a box through the later half of its neighbours twice: to count its pairs, and then, from L1, to write
// them. A block reserves the room for all of its pairs with one atomic.
#include <cassert>
#include <cub/block/block_scan.cuh>

#include "cells.cuh"

struct alignas(16) Box {
  float3 low;
  int number;
  float3 high;
  int cell;
};

__global__ void reorder(const float* centre, const float* half_size, int count, const int* starts, const int* ranks,
                        Box* boxes, unsigned long long* total) {
  const int n = thread_number();
  if (n == 0) *total = 0;
  if (n >= count) return;
  const float3 x = row_of(centre, n);
  const float3 half = row_of(half_size, n);
  const int cell = cell_of(x);
  boxes[starts[cell] + ranks[n]] = {x - half, n, x + half, cell};
}

__device__ bool is_below(float3 a, float3 b) { return (a.x <= b.x) & (a.y <= b.y) & (a.z <= b.z); }

__global__ void find_pairs(const Box* __restrict__ boxes, int count, const int* __restrict__ starts,
                           int2* __restrict__ pairs, unsigned long long* total) {
  using Scan = cub::BlockScan<int, kThreads>;
  __shared__ Scan::TempStorage scratch;
  __shared__ int reserved;
  const int place = thread_number();
  const Box own = boxes[min(place, count - 1)];
  const auto each_overlap = [&](auto visit) {
#pragma unroll
    for (int column = 4; column < 9; ++column) {
      const int2 run = run_of(starts, own.cell, column);
      for (int n = max(run.x, place + 1); n < run.y; ++n) {
        if (const Box other = boxes[n]; is_below(own.low, other.high) & is_below(other.low, own.high))
          visit(other.number);
      }
    }
  };
  int found = 0;
  each_overlap([&](int) { ++found; });
  int next = 0;
  int in_block = 0;
  Scan(scratch).ExclusiveSum(found, next, in_block);
  if (threadIdx.x == 0) reserved = static_cast<int>(atomicAdd(total, in_block));
  __syncthreads();
  assert(reserved + in_block <= PROBLEM_CAPACITY && "the buffer of pairs is full");
  next += reserved;
  if (found > 0) each_overlap([&](int other) { pairs[next++] = {min(own.number, other), max(own.number, other)}; });
}

bool waits_for_the_gpu() { return false; }

void compute(Tensors tensors, cudaStream_t stream) {
  const int count = tensors.length(0);
  static Cells cells(count);
  static Box* const boxes = allocate<Box>(count);
  auto* const total = tensors.at<unsigned long long>(3);
  cells.sort(tensors.at<float>(0), stream);
  reorder<<<blocks_for(count), kThreads, 0, stream>>>(tensors.at<float>(0), tensors.at<float>(1), count, cells.starts,
                                                      cells.ranks, boxes, total);
  find_pairs<<<blocks_for(count), kThreads, 0, stream>>>(boxes, count, cells.starts, tensors.at<int2>(2), total);
}
