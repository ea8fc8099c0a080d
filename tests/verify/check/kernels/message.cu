// scratch: x i32[64]
// scratch: y i32[64]
// launch: fill<<<1, 64>>>(x)
// launch: pass_on<<<2, 64>>>(x, y, i32[64], i32[64])
// launch: verify<<<1, 64>>>(y)
extern "C" __global__ void pass_on(const int* x, int* y, int* mailbox, int* flags) {
  const int t = threadIdx.x;
  if (blockIdx.x == 0) {
    mailbox[t] = x[t];
    release_flag(&flags[t]);
  } else {
    acquire_flag(&flags[63 - t]);
    y[t] = mailbox[63 - t];
  }
}

extern "C" __global__ void verify(const int* y) { expect(y[threadIdx.x] == value(63 - threadIdx.x)); }
