// What the baselines share. They are model-written. benchmarks/speed/physics.py builds each as a library, and defines
// its problem's constants as PROBLEM_NAME.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

/// A problem's inputs, and then its outputs.
struct Tensors {
  void* const* data;
  const int64_t* lengths;  // of their first axes

  template <class T>
  T* at(int n) const {
    return static_cast<T*>(data[n]);
  }
  int length(int n) const { return static_cast<int>(lengths[n]); }
};

/// Each baseline defines these. All calls have the same sizes, and only the first for some inputs may allocate.
void compute(Tensors tensors, cudaStream_t stream);
extern "C" bool waits_for_the_gpu();

constexpr int kThreads = 128;

inline int blocks_for(int threads) { return (threads + kThreads - 1) / kThreads; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
T* allocate(size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

/// Gives null, or what went wrong.
extern "C" const char* run(void* const* data, const int64_t* lengths, cudaStream_t stream) {
  static std::string message;
  try {
    compute({data, lengths}, stream);
    check(cudaGetLastError());
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

__device__ inline int thread_number() { return blockIdx.x * kThreads + threadIdx.x; }
__device__ inline float3 row_of(const float* rows, int n) { return {rows[3 * n], rows[3 * n + 1], rows[3 * n + 2]}; }
__device__ inline float3 xyz(float4 a) { return {a.x, a.y, a.z}; }
__device__ inline float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline float3 operator*(float s, float3 a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ inline float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
