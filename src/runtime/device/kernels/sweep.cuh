// Runs a job over `count` indices. Each block leaves its merged result in `partials`.
namespace warpsmith::sweeps {

template <class Job, int kThreads>
__global__ void __launch_bounds__(kThreads)
    sweep(const Job* __restrict__ shared_job, typename Job::Result* partials, i64 count) {
  using Result = typename Job::Result;
  __shared__ u64 storage[kThreads * sizeof(Result) / sizeof(u64)];
  Result* results = reinterpret_cast<Result*>(storage);

  const Job& job = *shared_job;
  Result result;
  const i64 step = static_cast<i64>(gridDim.x) * kThreads;
  for (i64 i = static_cast<i64>(blockIdx.x) * kThreads + threadIdx.x; i < count; i += step) job.visit(i, result);

#pragma unroll 1
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) results[threadIdx.x] = result;
    __syncthreads();
    if (threadIdx.x < half) result.merge(results[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) partials[blockIdx.x] = result;
}

}  // namespace warpsmith::sweeps
