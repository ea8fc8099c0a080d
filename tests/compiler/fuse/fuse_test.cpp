#include "compiler/fuse/fuse.h"

#include <gmock/gmock.h>

#include "ir/text.h"
#include "tune/graphs.h"

namespace warpsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Fusion fused(const std::string& text, const AcceptNested& accept = {}) {
  return fuse(parse_graph("warpsmith graph 1\n" + text), accept);
}

std::vector<std::string> summaries(const Fusion& fusion) {
  std::vector<std::string> result;
  for (const Fusion::Part& part : fusion.parts) result.push_back(summary(part.region));
  return result;
}

const std::string kMatrix = "x = input \"x\" f32[12, 40]\n";

TEST(Fuse, AnOperandThatIsAlsoAnOutputIsStoredOnce) {
  const Fusion fusion = fused(R"(x = input "x" bf16[64, 48]
wide = input "wide" f32[40, 48]
w = round_to(wide, bf16)
saved = view [6, 8, 40] w[i2, i0 * 8 + i1]
output "saved" saved
)" + gemm_text(64, 40, 48) + kOutputY);
  ASSERT_THAT(summaries(fusion), ElementsAre("map of 1920 elements", "GEMM of 2560 rows of 48"));
  EXPECT_THAT(fusion.parts[0].tensors, ElementsAre(1, 2));
  EXPECT_THAT(fusion.parts[1].tensors, testing::UnorderedElementsAre(0, 2, 3));
}

TEST(Fuse, ASumOfOutputsIsNotStoredBesideThem) {
  const Fusion fusion = fused(linear_text("bf16", 256, 128, 64) + R"(a = input "a" f32[256, 128]
b = input "b" f32[256, 128]
wide = cast(y, f32)
start = add(a, b)
stream = add(start, wide)
output "stream" stream
v = input "v" bf16[128, 64]
)" + gemm_text(256, 128, 64, "sums", "v") +
                              R"(branch = tanh(sums)
saved = view [2, 128, 128] branch[i0 * 128 + i1, i2]
output "saved" saved
added = cast(branch, f32)
next = add(stream, added)
rows = reduce sum next axes[1]
columns = reduce sum next axes[0]
output "rows" rows
output "columns" columns
)");
  for (const Fusion::Part& part : fusion.parts)
    EXPECT_THAT(part.tensors, testing::Each(testing::Lt(fusion.inputs + fusion.outputs))) << summary(part.region);
}

TEST(Fuse, AnOutputWithARowJoinedToAGemmsResultIsReadBack) {
  const Fusion fusion = fused(linear_text("bf16", 255, 128, 64) + R"(token = input "token" bf16[256, 128]
joined = view [256, 128] y[i0 - 1, i1] if i0 >= 1 else token
wide = cast(joined, f32)
stream = neg(wide)
output "stream" stream
columns = reduce sum stream axes[0]
rows = reduce sum stream axes[1]
output "columns" columns
output "rows" rows
)");
  const auto reads_token = [](const Fusion::Part& part) { return std::ranges::count(part.tensors, 2) > 0; };
  EXPECT_EQ(std::ranges::count_if(fusion.parts, reads_token), 1);
}

TEST(Fuse, SumsThatShareAnInputStayApartIfOneWouldHoldItsOperandForTheOther) {
  const std::string text = R"(x = input "x" f32[64, 64]
w = input "w" f32[64, 64]
saved = input "saved" f32[64, 64]
)" + gemm_text(64, 64, 64) +
                           R"(early = mul(y, saved)
first = reduce max early axes[0]
left = view [64, 64, 64] y[i0, i2]
terms = mul(left, y_w)
z = reduce sum terms axes[2]
late = mul(z, saved)
second = reduce max late axes[0]
output "first" first
output "second" second
)";
  for (const Fusion::Part& part : fused(text).parts) EXPECT_EQ(part.region.stores.size(), 1) << summary(part.region);
}

TEST(Fuse, AnOperandThatAnOutputRearrangesInSeveralStepsIsStoredOnce) {
  const Fusion fusion = fused(R"(x = input "x" bf16[64, 48]
wide = input "wide" f32[40, 48]
w = round_to(wide, bf16)
transposed = view [48, 40] w[i1, i0]
saved = view [6, 8, 40] transposed[i0 * 8 + i1, i2]
output "saved" saved
)" + gemm_text(64, 40, 48) + kOutputY);
  EXPECT_THAT(summaries(fusion), ElementsAre("map of 1920 elements", "GEMM of 2560 rows of 48"));
  EXPECT_EQ(fusion.tensors.size(), 4);
}

TEST(Padding, OnlyLongOddRowsThatNoCallerSeesArePadded) {
  const auto strides_of_operand = [](int depth, const std::string& more = "") {
    Fusion fusion = fused(computed_operand_text(64, 40, depth) + more);
    pad_operands(fusion, {});
    const Region& first = fusion.parts[0].region;
    return first.tensors[first.stores[0].tensor].strides;
  };
  EXPECT_THAT(strides_of_operand(301), ElementsAre(320, 1));
  EXPECT_THAT(strides_of_operand(296), ElementsAre(296, 1));
  EXPECT_THAT(strides_of_operand(101), ElementsAre(101, 1));
  EXPECT_THAT(strides_of_operand(301, "output \"x\" x\n"), ElementsAre(301, 1));
}

TEST(SmallMaps, ThoseOfOneLengthShareALaunch) {
  const auto launches = [](int first, int second) {
    Fusion fusion = fused(fmt::format("a = input \"a\" f32[{}]\nb = input \"b\" f16[{}]\n", first, second) +
                          "y = exp(a)\nz = neg(b)\noutput \"z\" z\n" + kOutputY);
    join_small_maps(fusion);
    return fusion.parts.size();
  };
  EXPECT_EQ(launches(768, 768), 1);
  EXPECT_EQ(launches(768, 769), 2);
  EXPECT_EQ(launches(1 << 20, 1 << 20), 2);
}

TEST(SmallMaps, OneStaysAfterWhatItReads) {
  Fusion fusion = fused(kMapsAroundAReduction);
  const std::vector<std::string> before = summaries(fusion);
  join_small_maps(fusion);
  EXPECT_EQ(fusion.parts.size(), before.size() - 1);
  EXPECT_EQ(summaries(fusion).back(), "map of 96 elements");
}

TEST(Order, AnOperandIsReadForTheLastTimeBeforeTheNextIsMade) {
  Fusion fusion = fused(R"(x = input "x" f32[64, 64]
first = scan sum x axes[0]
second = scan sum first axes[1]
y = scan sum second axes[0]
output "y" y
transposed = view [32, 128] first[i0 * 2 + i1 / 64, i1 % 64]
total = reduce sum transposed axes[0]
output "total" total
)");
  ASSERT_EQ(fusion.parts.size(), 4);
  const std::vector<std::string> before = summaries(fusion);
  shorten_lives(fusion);
  EXPECT_THAT(summaries(fusion), ElementsAre(before[0], before[3], before[1], before[2]));
}

TEST(Fuse, AReductionAndItsBroadcastShareAKernelAlongEitherAxis) {
  EXPECT_THAT(summaries(fused(kMatrix + softmax_text("12, 40", "i0", 1) + kOutputY)),
              ElementsAre("softmax of 12 rows of 40"));
  EXPECT_THAT(summaries(fused(kMatrix + softmax_text("12, 40", "i1", 0) + kOutputY)),
              ElementsAre("softmax of 40 rows of 12"));
}

TEST(Fuse, ARunningSumOfPositionsIsAConditionIfItIsLinear) {
  const auto masked = [](const std::string& counted) {
    return summaries(fused(kMatrix + "steps = iota i64[40] " + counted + R"(
places = scan sum steps axes[0]
columns = view [12, 40] places[i1]
rows = iota i64[12, 40] i0
seen = less(columns, rows)
zero = constant f32 0.0
y = where(seen, x, zero)
)" + kOutputY));
  };
  EXPECT_THAT(masked("1"), ElementsAre("map of 480 elements"));
  EXPECT_THAT(masked("i0"), ElementsAre("running sum of 1 rows of 40", "map of 480 elements"));
}

TEST(Fuse, AConvolutionThatAnotherReadsIsStoredChannelsLast) {
  const Fusion fusion = fused(R"(x = input "x" bf16[2, 3, 12]
w = input "w" bf16[16, 3, 3]
u = input "u" bf16[24, 16, 3]
xs = view [2, 16, 10, 3, 3] x[i0, i3, i2 + i4]
ws = view [2, 16, 10, 3, 3] w[i1, i3, i4]
first = mul(xs, ws)
sums = reduce sum first axes[3, 4]
hidden = tanh(sums)
hs = view [2, 24, 8, 16, 3] hidden[i0, i3, i2 + i4]
us = view [2, 24, 8, 16, 3] u[i1, i3, i4]
second = mul(hs, us)
y = reduce sum second axes[3, 4]
)" + kOutputY);
  ASSERT_EQ(fusion.parts.size(), 2);
  const Region& first = fusion.parts[0].region;
  EXPECT_THAT(first.tensors[first.stores[0].tensor].strides, ElementsAre(160, 1, 16));
}

TEST(Fuse, ReshapesAndTransposesAreSeenThrough) {
  const Fusion fusion = fused(kMatrix + R"(groups = view [4, 120] x[i0 * 3 + i1 / 40, i1 % 40]
mean = reduce moments.mean groups axes[1]
means = view [40, 12] mean[i1 / 3]
transposed = view [40, 12] x[i1, i0]
y = sub(transposed, means)
)" + kOutputY);
  EXPECT_THAT(summaries(fusion), ElementsAre("moments of 4 rows of 120"));
}

TEST(Fuse, OutputsThatReadTheSameElementsShareAKernel) {
  const Fusion fusion =
      fused(kMatrix + "y = exp(x)\nz = reduce max x axes[1]\nw = neg(x)\noutput \"z\" z\noutput \"w\" w\n" + kOutputY);
  ASSERT_EQ(fusion.parts.size(), 1);
  EXPECT_EQ(fusion.parts[0].region.stores.size(), 3);
}

TEST(Fuse, ARefusalSaysWhy) {
  const Fusion fusion = fused(kMatrix + "rows = reduce sum x axes[1]\ny = reduce max rows axes[0]\n" + kOutputY);
  ASSERT_EQ(fusion.parts.size(), 2);
  EXPECT_THAT(fusion.parts[1].refusals,
              ElementsAre(HasSubstr("it reduces 12 rows of 40, and this region 1 rows of 12")));
}

TEST(Fuse, RegionsWithAnotherBetweenThemStayApart) {
  const Fusion fusion = fused(kMatrix + R"(rows = reduce sum x axes[1]
all = reduce sum rows axes[0]
y = div(rows, all)
whole = view [12, 40] y[i0]
z = mul(x, whole)
output "z" z
)");
  for (size_t n = 0; n < fusion.parts.size(); ++n) {
    for (const int tensor : fusion.parts[n].tensors) {
      bool ready = tensor < fusion.inputs;
      for (size_t earlier = 0; earlier <= n; ++earlier) {
        const Fusion::Part& part = fusion.parts[earlier];
        for (const Region::Store& store : part.region.stores) ready = ready || part.tensors[store.tensor] == tensor;
      }
      EXPECT_TRUE(ready) << fusion.tensors[tensor].name;
    }
  }
  EXPECT_EQ(fusion.parts.size(), 3);
}

TEST(Fuse, AGemmNestsInAReductionOnlyIfThatIsAccepted) {
  const std::string graph = linear_text("bf16", 32, 48, 16) + "z = reduce max y axes[1]\noutput \"z\" z\n";
  EXPECT_EQ(fused(graph, [](const auto&...) { return false; }).parts.size(), 2);
  EXPECT_THAT(summaries(fused(graph, [](const auto&...) { return true; })),
              ElementsAre("GEMM and max of 32 rows of 48"));
}

TEST(Fuse, AVeryLongChainIsCutIntoBoundedRegions) {
  Graph graph;
  NodeId node = graph.input("x", DType::F32, {64});
  for (int n = 0; n < 20000; ++n) node = graph.elementwise(Op::Tanh, {node});
  graph.output("y", node);
  const Fusion fusion = fuse(graph);
  EXPECT_LT(fusion.parts.size(), 200);
  for (const Fusion::Part& part : fusion.parts) EXPECT_LT(part.region.terms.size(), 400);
}

}  // namespace
}  // namespace warpsmith
