#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/pipeline.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

std::string convolution_text(const std::string& type, const std::string& layout, int channels, int stride, int size) {
  const int out = (size - 1) / stride + 1;
  return fmt::format(
      R"(x = input "x" {0}[3, {1}, {3}, {3}] {5}
w = input "w" {0}[24, {1}, 3, 3] strides[{6}, 1, {7}, {1}]
zero = constant {0} 0.0
padded = view [3, {1}, {3} + 2, {3} + 2] x[i0, i1, i2 - 1, i3 - 1] if i2 >= 1 && i2 <= {3} && i3 >= 1 && i3 <= {3} else zero
xs = view [3, 24, {4}, {4}, {1}, 3, 3] padded[i0, i4, i2 * {2} + i5, i3 * {2} + i6]
ws = view [3, 24, {4}, {4}, {1}, 3, 3] w[i1, i4, i5, i6]
terms = mul(xs, ws)
sums = reduce sum terms axes[4, 5, 6] tf32
y = maximum(sums, zero)
output "y" y {8}
)",
      type, channels, stride, size, out,
      layout == "last" ? fmt::format("strides[{}, 1, {}, {}]", channels * size * size, channels * size, channels) : "",
      9 * channels, 3 * channels,
      layout == "last" ? fmt::format("strides[{}, 1, {}, 24]", 24 * out * out, 24 * out) : "");
}

TEST(Convolutions, ChannelsLastIsReadInPlace) {
  expect_plans_agree(convolution_text("bf16", "last", 16, 1, 10), "warpgroups", 5, small_gpu());
  expect_plans_agree(convolution_text("f16", "last", 16, 2, 11), "warpgroups", 3, small_gpu());
}

TEST(Convolutions, WithoutTma) {
  expect_plans_agree(convolution_text("bf16", "last", 16, 1, 10), "warp_gemm", 1, {.name = "A100", .capability = 80});
}

TEST(Convolutions, ChannelsFirstIsPacked) {
  expect_plans_agree(convolution_text("f32", "first", 3, 1, 9), "warpgroups", 4, small_gpu());
  expect_plans_agree(convolution_text("bf16", "first", 5, 2, 15), "warpgroups", 3, small_gpu());
}

TEST(Convolutions, TransposedWithAnOddLength) {
  const std::string text = R"(x = input "x" bf16[2, 16, 9]
w = input "w" bf16[16, 24, 4]
bias = input "bias" bf16[17]
zero = constant bf16 0.0
xs = view [2, 24, 17, 16, 2] x[i0, i3, (i2 + 1) / 2 - i4] if (i2 + 1) / 2 >= i4 else zero
ws = view [2, 24, 17, 16, 2] w[i3, i1, (i2 + 1) % 2 + 2 * i4]
terms = mul(xs, ws)
sums = reduce sum terms axes[3, 4]
biases = view [2, 24, 17] bias[i2]
y = add(sums, biases)
)" + kOutputY;
  expect_plans_agree(text, "warpgroups", 4);
  const std::vector<Plan> plans = plan_graph(parse_graph("warpsmith graph 1\n" + text), {}).tasks[0].plans;
  EXPECT_THAT(plans[plans_with(plans, "warpgroups").at(0)].subject, testing::HasSubstr("of 864 rows"));
}

TEST(Convolutions, ChannelsFirstIsReadInPatches) {
  expect_plans_agree(convolution_text("f32", "first", 16, 1, 20), "patch_depth", 4, small_gpu());
  expect_plans_agree(convolution_text("f32", "first", 3, 2, 36), "patch_depth", 3, small_gpu());
  expect_plans_agree(convolution_text("f16", "first", 24, 2, 24), "patch_depth", 3, small_gpu());
}

TEST(Convolutions, AWarpgroupStoresWholeRuns) {
  for (const auto& [type, length, taps] :
       {std::tuple{"f32", 128, 3}, {"f32", 252, 2}, {"bf16", 128, 3}, {"f32", 40, 5}}) {
    const std::string text = fmt::format(R"(x = input "x" {0}[2, 8, 5, {1}]
w = input "w" {0}[24, 8, 2, {2}]
xs = view [2, 24, 4, {3}, 8, 2, {2}] x[i0, i4, i2 + i5, i3 + i6]
ws = view [2, 24, 4, {3}, 8, 2, {2}] w[i1, i4, i5, i6]
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5, 6] tf32
)",
                                         type, length, taps, length + 1 - taps);
    expect_plans_agree(text + kOutputY, "long_runs", 2, small_gpu());
  }
}

TEST(Convolutions, TapsShareABoxOfTheInput) {
  expect_plans_agree(convolution_text("bf16", "last", 16, 1, 19), "shared_taps=3", 4, small_gpu());
  expect_plans_agree(convolution_text("f32", "first", 5, 1, 13), "shared_taps=3", 4, small_gpu());
}

TEST(Convolutions, ATransposedOneTakesEachSubpixelsOwnTaps) {
  for (const auto& [taps, stride, padding, size] :
       {std::array{3, 2, 1, 13}, {3, 2, 1, 14}, {4, 2, 0, 16}, {5, 3, 2, 19}}) {
    const std::string text = fmt::format(
        R"(x = input "x" f32[2, 8, 7, 7]
w = input "w" f32[8, 24, {0}, {0}]
zero = constant f32 0.0
xs = view [2, 24, {3}, {3}, 8, 2, 2] x[i0, i4, (i2 + {2}) / {1} - i5, (i3 + {2}) / {1} - i6] if {4} && {5} else zero
ws = view [2, 24, {3}, {3}, 8, 2, 2] w[i4, i1, i5 * {1} + (i2 + {2}) % {1}, i6 * {1} + (i3 + {2}) % {1}] if {4} else zero
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5, 6] tf32
)",
        taps, stride, padding, size,
        fmt::format("i5 * {1} + (i2 + {2}) % {1} < {0} && i6 * {1} + (i3 + {2}) % {1} < {0}", taps, stride, padding),
        fmt::format("(i2 + {1}) / {0} >= i5 && (i2 + {1}) / {0} < i5 + 7 && (i3 + {1}) / {0} >= i6 && (i3 + {1}) / {0} "
                    "< i6 + 7",
                    stride, padding));
    expect_plans_agree(text + kOutputY, "subpixels", 3, small_gpu());
  }
}

TEST(Convolutions, ADepthwiseWindowSlides) {
  expect_plans_agree(R"(x = input "x" bf16[2, 3, 9, 16]
w = input "w" bf16[3, 5, 5]
zero = constant bf16 0.0
xs = view [2, 3, 9, 16, 5, 5] x[i0, i1, i2 + i4 - 2, i3 + i5 - 2] if i2 + i4 >= 2 && i2 + i4 < 11 && i3 + i5 >= 2 && i3 + i5 < 18 else zero
ws = view [2, 3, 9, 16, 5, 5] w[i1, i4, i5]
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5]
)" + kOutputY,
                     "column_vector=5", 4);
}

TEST(Convolutions, RowsOfResultsShareTheLinesOfTheirWindows) {
  for (const auto& [stride, padding] : {std::pair(1, 0), {1, 1}, {2, 1}}) {
    const std::string windows =
        fmt::format(R"(x = input "x" f32[3, 13, 16]
fill = constant f32 -2.0
xs = view [3, {2}, {3}, 3, 3] x[i0, i1 * {0} + i3 - {1}, i2 * {0} + i4 - {1}] if i1 * {0} + i3 >= {1} && i1 * {0} + i3 < 13 + {1} && i2 * {0} + i4 >= {1} && i2 * {0} + i4 < 16 + {1} else fill
)",
                    stride, padding, (10 + 2 * padding) / stride + 1, (13 + 2 * padding) / stride + 1);
    for (const char* reducer : {"max", "sum"}) {
      expect_plans_agree(windows + fmt::format("y = reduce {} xs axes[3, 4]\n", reducer) + kOutputY,
                         "side=r1 column_threads=1 column_vector=3 column_unroll=3", 5);
    }
  }
}

}  // namespace
}  // namespace warpsmith
