// A thread takes a tetrahedron, and inverts by cofactors. Matrices and forces pass through shared memory, so that the
// loads are coalesced and neighbouring lanes add to the same vertex's components in one request.
#include "baseline.cuh"

constexpr float kMu = PROBLEM_MU;
constexpr float kLambda = PROBLEM_LAMBDA;

/// By columns.
struct Matrix {
  float3 a, b, c;

  __device__ float3 operator*(float3 v) const { return v.x * a + v.y * b + v.z * c; }
};

__device__ float3 cross(float3 u, float3 v) {
  return {u.y * v.z - u.z * v.y, u.z * v.x - u.x * v.z, u.x * v.y - u.y * v.x};
}

/// The inverse's transpose, times the determinant.
__device__ Matrix cofactors(const Matrix& m) { return {cross(m.b, m.c), cross(m.c, m.a), cross(m.a, m.b)}; }

__device__ Matrix mixed(float s, const Matrix& m, float t, const Matrix& n) {
  return {s * m.a + t * n.a, s * m.b + t * n.b, s * m.c + t * n.c};
}

__global__ void add_forces(const int* __restrict__ elements, const float* __restrict__ position,
                           const float* __restrict__ rest_inverse, const float* __restrict__ volume, int count,
                           float* forces) {
  __shared__ float rest[kThreads * 9];
  __shared__ float3 shares[kThreads * 4];
  const int first = blockIdx.x * kThreads;
  const int own = min(kThreads, count - first);
  for (int n = threadIdx.x; n < own * 9; n += kThreads) rest[n] = rest_inverse[first * 9 + n];
  __syncthreads();
  if (const int t = threadIdx.x; t < own) {
    const int4 corners = reinterpret_cast<const int4*>(elements)[first + t];
    const float3 origin = row_of(position, corners.x);
    const Matrix shape = {row_of(position, corners.y) - origin, row_of(position, corners.z) - origin,
                          row_of(position, corners.w) - origin};
    const Matrix rows = {row_of(rest, 3 * t), row_of(rest, 3 * t + 1), row_of(rest, 3 * t + 2)};
    const Matrix deformation = {shape * float3{rows.a.x, rows.b.x, rows.c.x},
                                shape * float3{rows.a.y, rows.b.y, rows.c.y},
                                shape * float3{rows.a.z, rows.b.z, rows.c.z}};
    Matrix rotation = deformation;
#pragma unroll
    for (int step = 0; step < PROBLEM_POLAR_STEPS; ++step) {
      const Matrix adjoint = cofactors(rotation);
      rotation = mixed(0.5f, rotation, 0.5f / dot(rotation.a, adjoint.a), adjoint);
    }
    const Matrix adjoint = cofactors(deformation);
    const Matrix stress =
        mixed(2 * kMu, mixed(1, deformation, -1, rotation), kLambda * (dot(deformation.a, adjoint.a) - 1), adjoint);
    const float scale = -volume[first + t];
    const Matrix force = {scale * (stress * rows.a), scale * (stress * rows.b), scale * (stress * rows.c)};
    shares[4 * t] = -1 * (force.a + force.b + force.c);
    shares[4 * t + 1] = force.a;
    shares[4 * t + 2] = force.b;
    shares[4 * t + 3] = force.c;
  }
  __syncthreads();
  for (int n = threadIdx.x; n < own * 12; n += kThreads)
    atomicAdd(&forces[3 * elements[first * 4 + n / 3] + n % 3], reinterpret_cast<const float*>(shares)[n]);
}

bool waits_for_the_gpu() { return false; }

void compute(Tensors tensors, cudaStream_t stream) {
  const int count = tensors.length(0);
  check(cudaMemsetAsync(tensors.at<float>(4), 0, tensors.length(4) * sizeof(float3), stream));
  add_forces<<<blocks_for(count), kThreads, 0, stream>>>(tensors.at<int>(0), tensors.at<float>(1), tensors.at<float>(2),
                                                         tensors.at<float>(3), count, tensors.at<float>(4));
}
