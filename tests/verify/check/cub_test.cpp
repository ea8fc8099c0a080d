#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "ir/support/hash.h"
#include "runtime/device/nvrtc.h"
#include "verify/check/check.h"

namespace warpsmith {
namespace {

// The second size is neither a power of two nor whole warps, which takes CUB's guarded paths.
constexpr std::string_view kCubKernels = R"(
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
// launch: collectives<256><<<2, 256>>>(in0, in1, in2)
// launch: collectives<100><<<2, 100>>>(in0, in3, in4)

template <int kThreads, cub::BlockReduceAlgorithm kAlgorithm>
__device__ void reduce(int (&items)[2], int* sum) {
  using Reduce = cub::BlockReduce<int, kThreads, kAlgorithm>;
  __shared__ typename Reduce::TempStorage storage;
  const int total = Reduce(storage).Sum(items);
  if (threadIdx.x == 0) *sum = total;
}

template <int kThreads, cub::BlockScanAlgorithm kAlgorithm>
__device__ void scan(int (&items)[2], int* out) {
  using Scan = cub::BlockScan<int, kThreads, kAlgorithm>;
  __shared__ typename Scan::TempStorage storage;
  int sums[2];
  Scan(storage).InclusiveSum(items, sums);
  for (int i = 0; i < 2; ++i) out[2 * threadIdx.x + i] = sums[i];
}

template <int kThreads>
__global__ void collectives(const int* x, int* sums, int* scans) {
  x += (blockIdx.x * kThreads + threadIdx.x) * 2;
  sums += blockIdx.x * 3;
  scans += blockIdx.x * 3 * 2 * kThreads;
  int items[2] = {x[0], x[1]};
  reduce<kThreads, cub::BLOCK_REDUCE_WARP_REDUCTIONS>(items, sums);
  reduce<kThreads, cub::BLOCK_REDUCE_RAKING>(items, sums + 1);
  reduce<kThreads, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>(items, sums + 2);
  scan<kThreads, cub::BLOCK_SCAN_WARP_SCANS>(items, scans);
  scan<kThreads, cub::BLOCK_SCAN_RAKING>(items, scans + 2 * kThreads);
  scan<kThreads, cub::BLOCK_SCAN_RAKING_MEMOIZE>(items, scans + 4 * kThreads);
}
)";

constexpr int kAlgorithms = 3;

bool has_cub() {
  return std::ranges::any_of(cuda_include_folders(), [](const std::string& folder) {
    return std::filesystem::exists(folder + "/cub/cub.cuh");
  });
}

void expect_collectives(const std::vector<int>& x, int items, const std::vector<int>& sums,
                        const std::vector<int>& scans) {
  std::vector<int> expected_sums;
  std::vector<int> expected_scans;
  for (int i = 0; i < 2 * kAlgorithms; ++i) {
    const auto first = x.begin() + i / kAlgorithms * items;
    std::partial_sum(first, first + items, std::back_inserter(expected_scans));
    expected_sums.push_back(expected_scans.back());
  }
  EXPECT_EQ(sums, expected_sums);
  EXPECT_EQ(scans, expected_scans);
}

TEST(Cub, BlockReduceAndScanAreRightAndRaiseNothing) {
  if (!has_cub()) GTEST_SKIP() << "CUB's headers were not found";
  std::vector<std::vector<int>> tensors;
  std::vector<TensorSpec> specs;
  std::vector<void*> pointers;
  for (const int size : {1024, 2 * kAlgorithms, 1024 * kAlgorithms, 2 * kAlgorithms, 400 * kAlgorithms}) {
    specs.push_back(TensorSpec::contiguous("in" + std::to_string(specs.size()), DType::I32, {size}));
    pointers.push_back(tensors.emplace_back(size).data());
  }
  for (size_t i = 0; i < tensors[0].size(); ++i) tensors[0][i] = static_cast<int>(mix(1, i) % 2001) - 1000;

  const CheckReport report = check_in_place(compile_for_check("cub.cu", std::string(kCubKernels), {}, specs), pointers);
  EXPECT_EQ(report.outcome(), "clean") << to_text(report);
  expect_collectives(tensors[0], 512, tensors[1], tensors[2]);
  expect_collectives(tensors[0], 200, tensors[3], tensors[4]);
}

}  // namespace
}  // namespace warpsmith
