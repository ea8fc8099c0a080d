// Hands a while loop's condition to the conditional node of a CUDA graph.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

constexpr unsigned kCounters = 1 << 16;
__device__ long long steps_taken[kCounters];

extern "C" __global__ void loop_condition(unsigned long long handle, const bool* holds, long long limit,
                                          unsigned counter, bool starts, bool traps) {
  long long& steps = steps_taken[counter % kCounters];
  steps = starts ? 0 : steps + 1;
  if (traps && *holds && steps == limit) {
    printf("warpsmith: a while loop has not ended after %lld steps, which is its limit\n", limit);
    __trap();
  }
  cudaGraphSetConditional(handle, *holds && steps < limit);
}
