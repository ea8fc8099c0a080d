// Conjugate gradients on cuSPARSE's SpMV, with the vector work fused into three kernels and every scalar on the device.
// A CUDA graph holds a batch of iterations, and the host looks at the residual once a batch.
#include <cusparse.h>

#include <cub/block/block_reduce.cuh>
#include <map>

#include "baseline.cuh"

constexpr int kEntries = 7;
constexpr int kBatch = 12;
constexpr int kMostBatches = 1000;
constexpr int kBlocks = 512;
constexpr int kRing = 3;
constexpr float kResidual = PROBLEM_RESIDUAL;
static_assert(kBatch % kRing == 0);

struct Sums {
  float pq, rz, rr;
};

/// Iteration k has the sums ring[k % kRing]. Once it has converged, the later ones stay zero, and so do nothing.
struct Scalars {
  Sums ring[kRing];
  float bb;

  __host__ __device__ bool is_far(int k) const { return ring[k % kRing].rr > kResidual * kResidual * bb; }
};

struct Vectors {
  float *x, *r, *p, *q, *inverse_diagonal;
  Scalars* scalars;
  int count;
};

template <class Work>
__device__ void each_row(const Vectors& v, Work work) {
#pragma unroll 4
  for (int n = thread_number(); n < v.count; n += kBlocks * kThreads) work(n);
}

__device__ void add_to(float* total, float share) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage scratch;
  const float sum = Reduce(scratch).Sum(share);
  if (threadIdx.x == 0) atomicAdd(total, sum);
  __syncthreads();
}

__global__ void fill_offsets(int* offsets, int count) {
  if (const int n = thread_number(); n <= count) offsets[n] = kEntries * n;
}

__global__ void start(Vectors v, const float* values, const float* b) {
  float rz = 0;
  float rr = 0;
  each_row(v, [&](int n) {
    const float r = b[n];
    const float inverse = 1 / values[kEntries * n];
    v.x[n] = 0;
    v.r[n] = r;
    v.p[n] = inverse * r;
    v.inverse_diagonal[n] = inverse;
    rz += r * inverse * r;
    rr += r * r;
  });
  add_to(&v.scalars->ring[0].rz, rz);
  add_to(&v.scalars->ring[0].rr, rr);
  add_to(&v.scalars->bb, rr);
}

__global__ void curvature(Vectors v, int k) {
  if (thread_number() == 0) v.scalars->ring[(k + 1) % kRing] = {};
  if (!v.scalars->is_far(k)) return;
  float pq = 0;
  each_row(v, [&](int n) { pq += v.p[n] * v.q[n]; });
  add_to(&v.scalars->ring[k % kRing].pq, pq);
}

__global__ void advance(Vectors v, int k) {
  if (!v.scalars->is_far(k)) return;
  const float alpha = v.scalars->ring[k % kRing].rz / v.scalars->ring[k % kRing].pq;
  float rz = 0;
  float rr = 0;
  each_row(v, [&](int n) {
    const float x = v.x[n] + alpha * v.p[n];
    const float r = v.r[n] - alpha * v.q[n];
    rz += r * v.inverse_diagonal[n] * r;
    rr += r * r;
    v.x[n] = x;
    v.r[n] = r;
  });
  add_to(&v.scalars->ring[(k + 1) % kRing].rz, rz);
  add_to(&v.scalars->ring[(k + 1) % kRing].rr, rr);
}

__global__ void turn(Vectors v, int k) {
  if (!v.scalars->is_far(k + 1)) return;
  const float beta = v.scalars->ring[(k + 1) % kRing].rz / v.scalars->ring[k % kRing].rz;
  each_row(v, [&](int n) { v.p[n] = v.inverse_diagonal[n] * v.r[n] + beta * v.p[n]; });
}

void check(cusparseStatus_t status) {
  if (status != CUSPARSE_STATUS_SUCCESS) throw std::runtime_error(cusparseGetErrorString(status));
}

/// For one matrix, which is read where it lies.
cudaGraphExec_t batch_of_iterations(const Vectors& v, int* columns, float* values) {
  check(cudaDeviceSynchronize());
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  int* const offsets = allocate<int>(v.count + 1);
  fill_offsets<<<blocks_for(v.count + 1), kThreads, 0, stream>>>(offsets, v.count);

  cusparseHandle_t library = nullptr;
  cusparseSpMatDescr_t matrix = nullptr;
  cusparseDnVecDescr_t p = nullptr;
  cusparseDnVecDescr_t q = nullptr;
  check(cusparseCreate(&library));
  check(cusparseSetStream(library, stream));
  check(cusparseCreateCsr(&matrix, v.count, v.count, kEntries * v.count, offsets, columns, values, CUSPARSE_INDEX_32I,
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
  check(cusparseCreateDnVec(&p, v.count, v.p, CUDA_R_32F));
  check(cusparseCreateDnVec(&q, v.count, v.q, CUDA_R_32F));
  const float one = 1;
  const float zero = 0;
  const auto spmv = [&](auto function, auto last) {
    check(function(library, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, p, &zero, q, CUDA_R_32F,
                   CUSPARSE_SPMV_CSR_ALG1, last));
  };
  size_t bytes = 0;
  spmv(cusparseSpMV_bufferSize, &bytes);
  void* const scratch = allocate<char>(bytes + 1);
  spmv(cusparseSpMV_preprocess, scratch);
  spmv(cusparseSpMV, scratch);  // which loads its kernels before the capture
  check(cudaStreamSynchronize(stream));

  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (int k = 0; k < kBatch; ++k) {
    spmv(cusparseSpMV, scratch);
    curvature<<<kBlocks, kThreads, 0, stream>>>(v, k);
    advance<<<kBlocks, kThreads, 0, stream>>>(v, k);
    turn<<<kBlocks, kThreads, 0, stream>>>(v, k);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t batch = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&batch, graph));
  return batch;
}

bool waits_for_the_gpu() { return true; }

void compute(Tensors tensors, cudaStream_t stream) {
  const int count = tensors.length(0);
  const auto vector = [&] { return allocate<float>(count); };
  static const Vectors v = {vector(), vector(), vector(), vector(), vector(), allocate<Scalars>(1), count};
  static std::map<std::pair<void*, void*>, cudaGraphExec_t> batches;
  cudaGraphExec_t& batch = batches[{tensors.data[0], tensors.data[1]}];
  if (batch == nullptr) batch = batch_of_iterations(v, tensors.at<int>(0), tensors.at<float>(1));

  check(cudaMemsetAsync(v.scalars, 0, sizeof(Scalars), stream));
  start<<<kBlocks, kThreads, 0, stream>>>(v, tensors.at<float>(1), tensors.at<float>(2));
  Scalars seen = {};
  int launched = 0;
  do {
    if (++launched > kMostBatches) throw std::runtime_error("the solve did not converge");
    check(cudaGraphLaunch(batch, stream));
    check(cudaMemcpyAsync(&seen, v.scalars, sizeof(Scalars), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
  } while (seen.is_far(0));
  check(cudaMemcpyAsync(tensors.at<float>(3), v.x, count * sizeof(float), cudaMemcpyDeviceToDevice, stream));
}
