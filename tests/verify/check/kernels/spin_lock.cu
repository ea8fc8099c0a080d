// scratch: x i32[4]
// scratch: total i32[1] zeroed
// launch: fill<<<1, 4>>>(x)
// launch: add_in_turn<<<4, 1>>>(x, total, i32[1])
// launch: verify<<<1, 1>>>(total)
extern "C" __global__ void add_in_turn(const int* x, int* total, int* lock) {
  spin_until([=] { return atomicCAS(lock, 0, 1) == 0; });
  __threadfence();
  *total += x[blockIdx.x];
  __threadfence();
  atomicExch(lock, 0);
}

extern "C" __global__ void verify(const int* total) { expect(*total == value(0) + value(1) + value(2) + value(3)); }
