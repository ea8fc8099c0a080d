#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// `row` and `column` say where a tap reads, in an image of `height` by `width` with the channels last.
std::string taps_text(const std::string& space, int height, int width, int channels, const std::string& row,
                      const std::string& column, const std::string& also = "") {
  return fmt::format(R"(x = input "x" bf16[2, {1}, {2}, {3}]
zero = constant bf16 0.0
xs = view [{0}] x[i0, {4}, {5}, i3] if {4} >= 0 && {4} < {1} && {5} >= 0 && {5} < {2}{6} else zero
)",
                     space, height, width, channels, row, column, also);
}

std::string weighted_text(const std::string& space, int channels, int taps) {
  return fmt::format(R"(w = input "w" bf16[{1}, {2}, {2}]
ws = view [{0}] w[i3, i4, i5]
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5]
)",
                     space, channels, taps) +
         kOutputY;
}

TEST(ChannelWindows, DepthwiseConvolutionAndItsDataGradient) {
  for (const auto& [width, channels] : {std::pair(14, 128), {19, 20}}) {
    const std::string space = fmt::format("2, 6, {}, {}, 5, 5", width, channels);
    const std::string rest = weighted_text(space, channels, 5);
    expect_plans_agree(taps_text(space, 6, width, channels, "i1 + i4 - 2", "i2 + i5 - 2") + rest, "side packed", 3);
    expect_plans_agree(taps_text(space, 6, width, channels, "i1 - i4 + 2", "i2 - i5 + 2") + rest, "side", 3);
  }
}

TEST(ChannelWindows, WeightGradient) {
  for (const int stride : {1, 2}) {
    const std::string space = "2, 12, 12, 64, 3, 3";
    expect_plans_agree(taps_text(space, 12 * stride, 12 * stride, 64, fmt::format("i1 * {} + i4 - 1", stride),
                                 fmt::format("i2 * {} + i5 - 1", stride)) +
                           R"(g = input "g" bf16[2, 12, 12, 64]
gs = view [2, 12, 12, 64, 3, 3] g[i0, i1, i2, i3]
terms = mul(xs, gs)
y = reduce sum terms axes[0, 1, 2]
)" + kOutputY,
                       "side", 4);
  }
}

TEST(ChannelWindows, PoolingFindsTheFirstOfEqualMaxima) {
  const std::string rest = "y = reduce argmax.index xs axes[4, 5]\n" + kOutputY;
  expect_plans_agree(taps_text("2, 5, 12, 32, 3, 3", 10, 24, 32, "i1 * 2 + i4 - 1", "i2 * 2 + i5 - 1") + rest, "side",
                     6);
}

const std::string kStrided = taps_text("2, 12, 16, 32, 2, 2", 6, 8, 32, "(i1 + 1) / 2 - i4", "(i2 + 1) / 2 - i5",
                                       " && i4 <= i1 % 2 && i5 <= i2 % 2");

TEST(Subpixels, AreUnrolledInAMap) {
  expect_plans_agree(kStrided + weighted_text("2, 12, 16, 32, 2, 2", 32, 2), "subpixels_unrolled");
}

TEST(Subpixels, AreUnrolledInAReductionAndTheMapAfterIt) {
  expect_plans_agree(kStrided + R"(g = reduce sum xs axes[4, 5]
most = reduce max g axes[0, 1, 2]
total = reduce sum g axes[0, 1, 2]
mosts = view [2, 12, 16, 32] most[i3]
y = sub(g, mosts)
output "total" total
)" + kOutputY,
                     "subpixels_unrolled", 6);
}

}  // namespace
}  // namespace warpsmith
