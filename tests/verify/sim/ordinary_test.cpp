#include <cmath>
#include <numeric>

#include "verify/sim/harness.h"
#include "warpsmith/error.h"

namespace warpsmith::sim {
namespace {

using testing::ElementsAre;

TEST(OrdinaryKernels, VectorLoopWithAndWithoutHazards) {
  for (bool hazards : {true, false}) {
    Call call(kernels("ordinary"), "saxpy", 3, 100);
    call.options.hazards = hazards;
    std::vector<float> x = small_integers(4004, -9, 9, 1);
    std::vector<float> before = small_integers(4004, -9, 9, 2);
    call.pass(2.5F);
    call.buffer(x);
    float* y = call.buffer(before);
    call.pass(1001);
    Report report = call.run_clean();
    for (size_t i = 0; i < x.size(); ++i) ASSERT_EQ(y[i], 2.5F * x[i] + before[i]) << i;
    EXPECT_EQ(report.blocks_run, 3);
    EXPECT_GT(report.instruction_classes["fma"], 0);
    EXPECT_GT(report.instruction_classes["ld.global"], 0);
  }
}

TEST(OrdinaryKernels, MathLibraryAgreesWithTheHost) {
  std::vector<double> x(64);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(0.001 * std::pow(1.9, i));
  Call call(kernels("ordinary"), "library_functions", 1, 64);
  call.buffer(x);
  const double* y = call.output<double>(x.size() * 16);
  call.run_clean();
  for (double d : x) {
    for (bool single : {true, false}) {
      for (double expected : {std::sin(d), std::exp(-d), std::log(d), std::tanh(d), std::erf(d), std::pow(d, 1.5),
                              1 / std::sqrt(d), single ? std::fmod(d, 3) : std::cbrt(d)}) {
        // CUDA states at most 4 units in the last place for these.
        EXPECT_NEAR(*y++, expected, std::fabs(expected) * (single ? 0x1p-21 : 0x1p-50) + (single ? 0x1p-149 : 0)) << d;
      }
    }
  }
}

TEST(OrdinaryKernels, LanesReconvergeAfterDivergentCalls) {
  Call call(kernels("ordinary"), "divergent_calls", 1, 32);
  auto* y = call.output<int64_t>(32);
  auto* together = call.output<uint32_t>(32);
  call.run_clean();
  EXPECT_EQ(y[0], 1);
  EXPECT_EQ(y[5], 16 + 8 * 10);
  EXPECT_EQ(y[26], 9232 + 111 * 100);
  EXPECT_THAT(std::vector(together, together + 32), testing::Each(0xffffffff));
}

TEST(OrdinaryKernels, CallsThroughPointers) {
  auto results = [](int kinds) {
    Call call(kernels("ordinary"), "call_through_pointer", 1, 4);
    int* y = call.output<int>(4);
    call.pass(kinds);
    call.run_clean();
    return std::vector(y, y + 4);
  };
  EXPECT_THAT(results(2), ElementsAre(0, 1, -2, 9));
  EXPECT_THROW(results(3), Undecided);
}

TEST(OrdinaryKernels, WarpFunctions) {
  Call call(kernels("ordinary"), "warp_functions", 1, 32);
  int* y = call.output<int>(32 * 8);
  call.run_clean();
  for (int lane = 0; lane < 32; ++lane, y += 8) {
    EXPECT_THAT(std::vector(y, y + 8),
                ElementsAre(lane * (lane + 1) / 2, lane % 8 < 5 ? lane + 3 : lane, lane / 16 * 16 + 5, 0x49249249,
                            static_cast<int>(0xfU << (lane / 4 * 4)), -24, 9, 0));
  }
}

TEST(OrdinaryKernels, AtomicsFromManyBlocksOnManyThreads) {
  std::vector<float> x = small_integers(40 * 96, 0, 15, 3);
  Call call(kernels("ordinary"), "histogram", 40, 96);
  call.options.threads = 4;
  call.buffer(x);
  uint32_t* counts = call.buffer(std::vector<uint32_t>(16));
  float* total = call.buffer(std::vector<float>(1));
  int* largest = call.buffer(std::vector{-5});
  call.run_clean();
  for (int bin = 0; bin < 16; ++bin) EXPECT_EQ(counts[bin], std::count(x.begin(), x.end(), bin));
  EXPECT_EQ(*total, std::accumulate(x.begin(), x.end(), 0.0F));
  EXPECT_EQ(*largest, 15);
}

TEST(OrdinaryKernels, LanesAndBlocksTakeTurnsAtALock) {
  Call call(kernels("ordinary"), "spin_lock", 3, 40);
  call.buffer(std::vector{0});
  int* count = call.buffer(std::vector{0});
  call.run_clean();
  EXPECT_EQ(*count, 120);
}

TEST(Traffic, PaddingRemovesBankConflicts) {
  for (int pitch : {32, 33}) {
    Call call(kernels("ordinary"), "transpose", 1, 1024);
    float* x = call.buffer(small_integers(1024, 0, 999, 4));
    auto* y = call.output<float>(1024);
    call.pass(pitch);
    Report report = call.run_clean();
    EXPECT_EQ(y[3 * 32 + 7], x[7 * 32 + 3]);
    EXPECT_TRUE(report.uncoalesced.empty());
    ASSERT_EQ(report.bank_conflicts.size(), pitch == 32 ? 1 : 0);
    for (const Inefficiency& conflict : report.bank_conflicts) {
      EXPECT_EQ(conflict.site.instruction, "ld.shared.f32");
      EXPECT_EQ(conflict.actual, 32 * conflict.ideal);
    }
  }
}

Report gather(int stride, int offset, uint32_t blocks = 1, uint64_t sample = 0) {
  Call call(kernels("ordinary"), "gather", blocks, 32);
  call.options.sample_blocks = sample;
  call.buffer(std::vector<float>(256, 1));
  auto* y = call.output<float>(blocks * 32);
  call.pass(stride);
  call.pass(offset);
  Report report = call.run();
  if (report.finished) {
    EXPECT_EQ(y[0] + y[blocks * 32 - 1], 2);
  }
  return report;
}

TEST(Traffic, StridedLoadsAreUncoalescedButShiftedOnesAreNot) {
  Report strided = gather(8, 0);
  ASSERT_EQ(strided.uncoalesced.size(), 1);
  EXPECT_EQ(strided.uncoalesced[0].actual, 32);
  EXPECT_EQ(strided.uncoalesced[0].ideal, 4);
  EXPECT_TRUE(gather(1, 1).uncoalesced.empty());
}

TEST(OrdinaryKernels, OutOfBoundsNamesTheThreadAndTheAddress) {
  Report report = gather(8, 8);
  EXPECT_FALSE(report.finished);
  EXPECT_THAT(findings_text(report),
              testing::AllOf(testing::StartsWith("out-of-bounds"), testing::HasSubstr("buffer0+1024"),
                             testing::HasSubstr("thread (31, 0, 0)"), testing::HasSubstr("ordinary.cu:")));
  EXPECT_THAT(findings_text(gather(1, -1)), testing::HasSubstr("buffer0-4"));
}

TEST(OrdinaryKernels, ASampleRunsTheFirstAndLastBlocks) {
  Report report = gather(1, 0, 1000, 5);
  EXPECT_TRUE(report.finished);
  EXPECT_EQ(report.blocks_run, 5);
  EXPECT_EQ(report.blocks_in_grid, 1000);
}

}  // namespace
}  // namespace warpsmith::sim
