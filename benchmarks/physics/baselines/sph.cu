// SPH over particles that are sorted by cell into 16-byte records. A few lanes share each particle's neighbours, since
// there are too few particles to fill the GPU.
#include "cells.cuh"

constexpr int kLanes = 4;
constexpr float kPi = 3.14159265358979f;
constexpr float kMass = PROBLEM_MASS;
constexpr float kStiffness = PROBLEM_STIFFNESS;
constexpr float kViscosity = PROBLEM_VISCOSITY;

/// The w of a velocity will hold one over the density.
struct Sorted {
  float4* position;
  float4* velocity;
  int* number;
  const int* starts;
  int count;
};

__global__ void reorder(const float* position, const float* velocity, const int* ranks, Sorted sorted) {
  const int n = thread_number();
  if (n >= sorted.count) return;
  const float3 x = row_of(position, n);
  const float3 v = row_of(velocity, n);
  const int place = sorted.starts[cell_of(x)] + ranks[n];
  sorted.position[place] = {x.x, x.y, x.z, 0};
  sorted.velocity[place] = {v.x, v.y, v.z, 0};
  sorted.number[place] = n;
}

template <class Visit>
__device__ void each_neighbour(const Sorted& sorted, float3 x, Visit visit) {
  const int cell = cell_of(x);
#pragma unroll
  for (int column = 0; column < 9; ++column) {
    const int2 run = run_of(sorted.starts, cell, column);
    for (int other = run.x + threadIdx.x % kLanes; other < run.y; other += kLanes) visit(other);
  }
}

__device__ float over_lanes(float value) {
  for (int gap = 1; gap < kLanes; gap *= 2) value += __shfl_xor_sync(~0U, value, gap);
  return value;
}

__global__ void densities(Sorted sorted, float* density) {
  const int place = min(thread_number() / kLanes, sorted.count - 1);
  const float3 x = xyz(sorted.position[place]);
  float sum = 0;
  each_neighbour(sorted, x, [&](int other) {
    const float3 apart = x - xyz(sorted.position[other]);
    const float reach = fmaxf(1 - dot(apart, apart), 0);
    sum += reach * reach * reach;
  });
  const float own = kMass * 315 / (64 * kPi) * over_lanes(sum);
  if (thread_number() != place * kLanes) return;
  density[sorted.number[place]] = own;
  sorted.velocity[place].w = 1 / own;
}

__device__ float pressure_of(float4 velocity) { return kStiffness * fmaxf(__fdividef(1, velocity.w) - 1, 0); }

__global__ void accelerations(Sorted sorted, float* acceleration) {
  const int place = min(thread_number() / kLanes, sorted.count - 1);
  const float4 x = sorted.position[place];
  const float4 v = sorted.velocity[place];
  float3 sum = {0, 0, 0};
  each_neighbour(sorted, xyz(x), [&](int other) {
    const float4 y = sorted.position[other];
    const float3 apart = xyz(x) - xyz(y);
    const float squared = dot(apart, apart);
    if (squared >= 1) return;
    const float4 u = sorted.velocity[other];
    const float inverse = rsqrtf(fmaxf(squared, 1e-12f));
    const float reach = 1 - squared * inverse;
    sum = sum + u.w * reach *
                    ((pressure_of(v) + pressure_of(u)) / 2 * reach * inverse * apart + kViscosity * (xyz(u) - xyz(v)));
  });
  sum = kMass * 45 / kPi * v.w * float3{over_lanes(sum.x), over_lanes(sum.y), over_lanes(sum.z)};
  if (thread_number() == place * kLanes) reinterpret_cast<float3*>(acceleration)[sorted.number[place]] = sum;
}

bool waits_for_the_gpu() { return false; }

void compute(Tensors tensors, cudaStream_t stream) {
  const int count = tensors.length(0);
  static Cells cells(count);
  static const Sorted sorted = {allocate<float4>(count), allocate<float4>(count), allocate<int>(count), cells.starts,
                                count};
  cells.sort(tensors.at<float>(0), stream);
  reorder<<<blocks_for(count), kThreads, 0, stream>>>(tensors.at<float>(0), tensors.at<float>(1), cells.ranks, sorted);
  densities<<<blocks_for(count * kLanes), kThreads, 0, stream>>>(sorted, tensors.at<float>(2));
  accelerations<<<blocks_for(count * kLanes), kThreads, 0, stream>>>(sorted, tensors.at<float>(3));
}
