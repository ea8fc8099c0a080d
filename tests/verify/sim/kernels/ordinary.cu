// Kernels as people write them, to check values.

extern "C" __global__ void saxpy(float a, const float4* __restrict__ x, float4* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    float4 u = x[i], v = y[i];
    y[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
  }
}

// The large arguments of the trigonometric functions need tables, local memory and calls.
extern "C" __global__ void library_functions(const double* x, double* y) {
  double d = x[threadIdx.x];
  float f = d;
  double results[] = {sinf(f), expf(-f), logf(f), tanhf(f), erff(f), powf(f, 1.5f), rsqrtf(f), fmodf(f, 3),
                      sin(d),  exp(-d),  log(d),  tanh(d),  erf(d),  pow(d, 1.5),   rsqrt(d),  cbrt(d)};
  for (int i = 0; i < 16; ++i) y[threadIdx.x * 16 + i] = results[i];
}

struct Walk {
  int steps;
  long long peak;
};

__device__ __noinline__ Walk collatz(Walk walk) {
  for (long long n = walk.peak; n != 1; ++walk.steps) {
    n = n % 2 ? 3 * n + 1 : n / 2;
    walk.peak = max(walk.peak, n);
  }
  return walk;
}

__constant__ int kWeights[4] = {1, 10, 100, 1000};

extern "C" __global__ void divergent_calls(long long* y, unsigned* together) {
  Walk walk = collatz({0, threadIdx.x + 1});
  y[threadIdx.x] = walk.peak + walk.steps * kWeights[threadIdx.x % 4];
  together[threadIdx.x] = __activemask();
}

__device__ int negated(int x) { return -x; }
__device__ int squared(int x) { return x * x; }
__device__ int (*operations[3])(int) = {negated, squared, nullptr};

extern "C" __global__ void call_through_pointer(int* y, int kinds) {
  y[threadIdx.x] = operations[threadIdx.x % kinds](threadIdx.x);
}

extern "C" __global__ void warp_functions(int* y) {
  int lane = threadIdx.x, sum = lane;
  for (int distance = 1; distance < 32; distance *= 2) {
    int before = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += before;
  }
  int results[] = {sum,
                   __shfl_down_sync(~0u, lane, 3, 8),
                   __shfl_sync(lane < 16 ? 0xffff : 0xffff0000, lane, 5, 16),
                   (int)__ballot_sync(~0u, lane % 3 == 0),
                   (int)__match_any_sync(~0u, lane / 4),
                   __reduce_min_sync(~0u, 7 - lane),
                   __syncthreads_count(lane < 9),
                   __syncthreads_and(lane < 31)};
  for (int i = 0; i < 8; ++i) y[lane * 8 + i] = results[i];
}

extern "C" __global__ void histogram(const float* x, unsigned* counts, float* total, int* largest) {
  __shared__ unsigned near[16];
  if (threadIdx.x < 16) near[threadIdx.x] = 0;
  __syncthreads();
  float value = x[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(&near[(int)value], 1);
  atomicAdd(total, value);
  atomicMax(largest, (int)value);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&counts[threadIdx.x], near[threadIdx.x]);
}

// Lanes of one warp wait for each other's critical sections.
extern "C" __global__ void spin_lock(int* lock, int* count) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *count += 1;
  __threadfence();
  atomicExch(lock, 0);
}

extern "C" __global__ void transpose(const float* x, float* y, int pitch) {
  __shared__ float tile[32 * 33];
  int row = threadIdx.x / 32, column = threadIdx.x % 32;
  tile[row * pitch + column] = x[row * 32 + column];
  __syncthreads();
  y[row * 32 + column] = tile[column * pitch + row];
}

extern "C" __global__ void gather(const float* x, float* y, int stride, int offset) {
  y[blockIdx.x * blockDim.x + threadIdx.x] = x[(int)threadIdx.x * stride + offset];
}
