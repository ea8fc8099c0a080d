#include <bit>
#include <cmath>

#include "ir/support/error.h"
#include "verify/sim/harness.h"
#include "verify/sim/tensor_map.h"

namespace warpsmith::sim {
namespace {

using Element = TensorMapSpec::Element;
using Swizzle = TensorMapSpec::Swizzle;

std::vector<uint16_t> as_bf16(const std::vector<float>& values) {
  std::vector<uint16_t> bits;
  for (float value : values) bits.push_back(std::bit_cast<uint32_t>(value) >> 16);
  return bits;
}

/// Sizes that fit no tile, so that loads are filled and stores are clipped.
Report ragged_gemm(int omit) {
  constexpr uint64_t kM = 100, kN = 72, kK = 296;
  std::vector<float> a = small_integers(kM * kK, -40, 40, 7);
  std::vector<float> b = small_integers(kN * kK, -40, 40, 8);
  Call call(kernels("hopper"), "product", 2, 256);
  call.launch.grid[1] = 2;
  call.launch.shared_bytes = 48 * 1024;
  float* c = call.hold(std::vector<float>(kM * kN));
  call.pass(
      encode_tensor_map({Element::BF16, call.hold(as_bf16(a)), {kK, kM}, {kK * 2}, {64, 64}, {}, Swizzle::Bytes128}));
  call.pass(
      encode_tensor_map({Element::BF16, call.hold(as_bf16(b)), {kK, kN}, {kK * 2}, {64, 32}, {}, Swizzle::Bytes128}));
  call.pass(encode_tensor_map({Element::F32, c, {kN, kM}, {kN * 4}, {64, 64}}));
  call.pass(5);
  call.pass(omit);
  Report report = call.run();
  int wrong = 0;
  for (uint64_t at = 0; omit == 0 && at < kM * kN; ++at) {
    float sum = 0;
    for (uint64_t k = 0; k < kK; ++k) sum += a[at / kN * kK + k] * b[at % kN * kK + k];
    wrong += c[at] != sum;
  }
  EXPECT_EQ(wrong, 0);
  return report;
}

TEST(Hopper, PipelinedGemmIsRightAndClean) {
  Report report = ragged_gemm(0);
  EXPECT_EQ(findings_text(report), "");
  EXPECT_EQ(report.instruction_classes["wgmma.mma_async"], 4 * 4 * 5 * 4);
  EXPECT_EQ(report.instruction_classes["cp.async.bulk.tensor"], 4 * 11);
}

TEST(Hopper, EveryOmissionFromThePipelineIsFound) {
  const char* expected[] = {"barrier-misuse",
                            "mbarrier.init",
                            "barrier-misuse",
                            "mbarrier",
                            "expects 8192 more bytes",
                            "may exit while its shared memory is in use",
                            "a wait on the mbarrier phase",
                            "no wgmma.fence",
                            "wgmma.wait_group for the wgmma's group",
                            "a register is used while wgmma may still own it",
                            "missing-proxy-fence",
                            "async-hazard",
                            "setmaxnreg",
                            "may exit while its shared memory is in use"};
  int omit = 0;
  for (const char* text : expected) {
    EXPECT_THAT(findings_text(ragged_gemm(++omit)), testing::HasSubstr(text)) << "without " << omit;
  }
}

TEST(Hopper, TmaSwizzlesFillsAndReduces) {
  constexpr int kWidth = 40, kHeight = 12, kRows = 16, kX = -4, kY = 3;
  std::vector<float> x = small_integers(kWidth * kHeight, 1, 9999, 9);
  for (Swizzle swizzle : {Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128}) {
    uint32_t chunks = 1 << static_cast<int>(swizzle);
    uint32_t columns = 4 * chunks;
    bool nan = swizzle == Swizzle::Bytes64;
    Call call(kernels("hopper"), "copy_box", 1, 1);
    call.launch.shared_bytes = kRows * columns * 4;
    float* sums = call.hold(std::vector<float>(kRows * columns, 1));
    call.pass(encode_tensor_map(
        {Element::F32, call.hold(x), {kWidth, kHeight}, {kWidth * 4}, {columns, kRows}, {}, swizzle, nan}));
    call.pass(encode_tensor_map({Element::F32, sums, {columns, kRows}, {columns * 4}, {columns, kRows}, {}, swizzle}));
    call.pass(kX);
    call.pass(kY);
    call.pass(call.launch.shared_bytes);
    auto* raw = call.output<float>(kRows * columns);
    call.run_clean();
    for (uint32_t at = 0; at < kRows * columns; ++at) {
      int row = kY + static_cast<int>(at / columns);
      int column = kX + static_cast<int>(at % columns);
      float expected = row < kHeight && column >= 0 ? x[row * kWidth + column] : nan ? NAN : 0;
      // Each 128 bytes have their 16-byte chunks permuted by the number of those 128 bytes.
      ASSERT_THAT(raw[at ^ (at / 32 % chunks * 4)], testing::NanSensitiveFloatEq(expected)) << columns << " " << at;
      ASSERT_THAT(sums[at], testing::NanSensitiveFloatEq(expected + 1));
    }
  }
}

TEST(Hopper, ShortRowsTakeAWholeSwizzleAndStoresAreClippedAtChunks) {
  std::vector<float> x = small_integers(16, 1, 9999, 10);
  Call call(kernels("hopper"), "copy_box", 1, 1);
  call.options.hazards = false;  // the copy of the raw bytes reads the gaps
  call.launch.shared_bytes = 128;
  float* sums = call.hold(std::vector<float>(16));
  call.pass(encode_tensor_map({Element::F32, call.hold(x), {4, 4}, {16}, {4, 4}, {}, Swizzle::Bytes32}));
  call.pass(encode_tensor_map({Element::F32, sums, {3, 4}, {16}, {4, 4}, {}, Swizzle::Bytes32}));
  for (int value : {0, 0, 64}) call.pass(value);
  auto* raw = call.output<float>(16);
  call.run_clean();
  EXPECT_EQ(raw[8], x[4]);
  EXPECT_EQ(std::vector(sums, sums + 16), x);
}

TEST(Hopper, TensorMapsThatTheDriverRefusesAreRefused) {
  auto refusal = [](const TensorMapSpec& spec) -> std::string {
    try {
      encode_tensor_map(spec);
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_THAT(refusal({Element::F16, nullptr, {100, 4}, {200}, {8, 4}}), testing::HasSubstr("multiple of 16"));
  EXPECT_THAT(refusal({Element::F16, nullptr, {512}, {}, {512}}), testing::HasSubstr("1 to 256"));
  EXPECT_THAT(refusal({Element::F16, nullptr, {512}, {}, {64}, {}, Swizzle::Bytes64}), testing::HasSubstr("swizzle"));
  EXPECT_THAT(refusal({Element::F16, nullptr, {8, 8}, {}, {8, 8}}), testing::HasSubstr("one stride fewer"));
}

}  // namespace
}  // namespace warpsmith::sim
