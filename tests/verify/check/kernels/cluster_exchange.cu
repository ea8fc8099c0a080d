// scratch: x i32[256]
// launch: fill<<<4, 64>>>(x)
// launch: rotate<<<4, 64>>>(x)
// launch: verify<<<4, 64>>>(x)
extern "C" __global__ void __cluster_dims__(4) rotate(int* x) {
  __shared__ int first[64], second[64];
  const int t = threadIdx.x, next = (blockIdx.x + 1) % 4;
  first[t] = x[thread_in_grid()];
  cluster_sync();
  second[63 - t] = in_block(first, next)[t];
  __syncthreads();  // safe if removed, narrowed: the cluster's barrier follows at once
  cluster_sync();
  x[thread_in_grid()] = in_block(second, next)[t];
  cluster_sync();  // safe if relaxed: it only keeps the blocks alive, and each value has been stored before it
}

extern "C" __global__ void verify(const int* x) { expect(x[thread_in_grid()] == value((thread_in_grid() + 128) % 256 ^ 63)); }
