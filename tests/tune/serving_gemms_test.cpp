#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/pipeline.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// Defines `y` as x[m] @ stack[key[m]].T. Of the 7 groups, 1 has half of the rows, and 0, 2, 3 and 5 have none.
std::string routed_text(const std::string& type, int m, int n, int k) {
  return fmt::format(R"(drawn = input "drawn" i64[{1}]
stack = input "stack" {0}[7, {2}, {3}]
two = constant i64 2
doubled = mul(drawn, two)
low = less(drawn, two)
one = constant i64 1
key = where(low, one, doubled)
keys = view [{1}, {2}, {3}] key[i0]
weights = gather (keys: 7) stack[k0, i1, i2]
rows = view [{1}, {2}, {3}] x[i0, i2]
terms = mul(rows, weights)
y = reduce sum terms axes[2]
)",
                     type, m, n, k);
}

std::string experts_text(const std::string& type, int m, int n, int k) {
  return fmt::format("x = input \"x\" {}[{}, {}]\n", type, m, k) + routed_text(type, m, n, k);
}

/// Defines `z` from the two halves of `y`, which is [m, 2 n].
std::string gate_text(int m, int n, bool interleaved = false) {
  return fmt::format("gate = view [{0}, {1}] y[i0, {2}]\nup = view [{0}, {1}] y[i0, {3}]\n", m, n,
                     interleaved ? "2 * i1" : "i1", interleaved ? "2 * i1 + 1" : fmt::format("i1 + {}", n)) +
         "open = sigmoid(gate)\nz = mul(open, up)\noutput \"z\" z\n";
}

size_t region_count(const std::string& text) {
  return fuse_for(parse_graph("warpsmith graph 1\n" + text), {}).parts.size();
}

TEST(GroupedGemms, UnevenAndEmptyGroups) {
  const std::string text = experts_text("bf16", 330, 40, 72) + kOutputY;
  expect_plans_agree(text, "gathered group_rows=128", 3, small_gpu());
  expect_plans_agree(text, "gathered group_rows=64", 3, small_gpu());
}

TEST(GroupedGemms, FewerRowsThanGroups) {
  expect_plans_agree(experts_text("f16", 5, 128, 64) + kOutputY, "group_rows", 4, small_gpu());
}

TEST(GroupedGemms, OperandsThatTmaCantReadArePacked) {
  expect_plans_agree(experts_text("bf16", 150, 40, 37) + kOutputY, "group_rows packed", 1, small_gpu());
  expect_plans_agree(experts_text("f32", 150, 40, 36) + kOutputY, "group_rows split_tf32", 1, small_gpu());
}

TEST(GroupedGemms, AKeyOutOfRangeTraps) {
  std::string text = experts_text("bf16", 70, 16, 64) + kOutputY;
  text.replace(text.find("keys: 7"), 7, "keys: 6");
  const Graph graph = parse_graph("warpsmith graph 1\n" + text);
  Planning planning = plan_graph(graph, {});
  Planning::Task& task = planning.tasks.back();
  task.chosen = plans_with(task.plans, "group_rows").at(0);
  EXPECT_THAT(disagreement(graph, planning.schedule()), testing::HasSubstr("trap"));
}

TEST(GroupedGemms, WithoutWgmma) {
  const Target older{.name = "A100", .capability = 80};
  expect_plans_agree(experts_text("bf16", 150, 40, 72) + kOutputY, "group_rows warp_gemm", 3, older);
}

TEST(GroupedGemms, TheGatherOfTokensAndTheGateShareTheKernel) {
  const std::string text = R"(tokens = input "tokens" bf16[4, 72]
order = input "order" i32[200]
orders = view [200, 72] order[i0]
x = gather (orders: 4) tokens[k0, i1]
)" + routed_text("bf16", 200, 96, 72) +
                           gate_text(200, 48);
  EXPECT_EQ(region_count(text), 1);
  expect_plans_agree(text, "gathered", 3, small_gpu());
}

TEST(Gates, TheHalvesOfOneGemmMeetInItsEpilogue) {
  for (const bool interleaved : {false, true}) {
    const std::string text = linear_text("bf16", 130, 96, 72) + gate_text(130, 48, interleaved);
    EXPECT_EQ(region_count(text), 1);
    expect_plans_agree(text, "wgmma_gemm", 1, small_gpu());
  }
  EXPECT_EQ(region_count(linear_text("bf16", 130, 96, 72) + gate_text(130, 48, true) + kOutputY), 2);
}

TEST(Gates, TheEpilogueAlsoStoresTheHalvesForABackwardPass) {
  for (const std::string& gemm : {linear_text("bf16", 130, 96, 72), experts_text("bf16", 130, 96, 72)}) {
    const std::string text = gemm + gate_text(130, 48) + kOutputY;
    EXPECT_EQ(region_count(text), 1);
    expect_plans_agree(text, "wgmma_gemm", 2, small_gpu());
  }
}

TEST(Gates, TheTwoHalvesOfTheirGradientAreStoredByTheGemmBeforeThem) {
  const std::string halves = R"(saved = input "saved" bf16[130, 96]
gate = view [130, 48] saved[i0, i1]
up = view [130, 48] saved[i0, i1 + 48]
of_gate = mul(y, up)
of_up = mul(y, gate)
zero = constant bf16 0
second = view [130, 96] of_up[i0, i1 - 48] if i1 >= 48 else zero
both = view [130, 96] of_gate[i0, i1] if i1 < 48 else second
running = scan max both axes[0]
output "running" running
output "both" both
)";
  for (const std::string& gemm : {linear_text("bf16", 130, 48, 72), experts_text("bf16", 130, 48, 72)}) {
    EXPECT_EQ(planning_of(gemm + halves).tasks.size(), 2);
    expect_plans_agree(gemm + halves, "wgmma_gemm", 2, small_gpu());
  }
}

TEST(Epilogues, AnOutputIsReadBackSoThatTheSumsNeedNoStore) {
  const Planning planning = planning_of(experts_text("bf16", 512, 64, 64) + R"(z = tanh(y)
running = scan max z axes[0]
output "z" z
output "running" running
)");
  EXPECT_EQ(planning.region(planning.tasks[0]).stores.size(), 1);
}

/// The weights have a scale for each `lines` of them.
std::string block_scaled_text(int m, int n, int k, int lines, const std::string& precision = "tf32") {
  return fmt::format(R"(a = input "a" e4m3[{0}, {2}]
b = input "b" e4m3[{1}, {2}]
of_a = input "of_a" f32[{0}, {3}]
of_b = input "of_b" f32[{4}, {3}]
wide_a = cast(a, f32)
wide_b = cast(b, f32)
each_a = view [{0}, {2}] of_a[i0, i1 / 128]
each_b = view [{1}, {2}] of_b[i0 / {5}, i1 / 128]
x = mul(wide_a, each_a)
w = mul(wide_b, each_b)
)",
                     m, n, k, ceil_div(k, 128), ceil_div(n, lines), lines) +
         gemm_text(m, n, k, "y", "w", precision);
}

TEST(BlockScales, ForBlocksAndLinesAtWholeAndRaggedSizes) {
  expect_plans_agree(block_scaled_text(260, 128, 256, 128) + kOutputY, "block_scales rows=256", 1, small_gpu());
  expect_plans_agree(block_scaled_text(70, 136, 272, 128) + kOutputY, "block_scales", 2, small_gpu());
  expect_plans_agree(block_scaled_text(70, 48, 256, 1) + kOutputY, "block_scales", 2, small_gpu());
}

TEST(BlockScales, EachHalfOfAGateHasItsOwn) {
  expect_plans_agree(block_scaled_text(70, 256, 256, 128) + gate_text(70, 128), "block_scales", 2, small_gpu());
}

TEST(BlockScales, AStrictSumTakesItsOperandsIn16Bits) {
  expect_plans_agree(block_scaled_text(70, 136, 272, 128, "") + kOutputY, "block_scales", 2, small_gpu());
}

TEST(WidenedOperands, KeepTheirOwnTypeInAStrictSum) {
  const std::string widened =
      "a = input \"a\" bf16[130, 200]\nb = input \"b\" bf16[72, 200]\nx = cast(a, f32)\nw = cast(b, f32)\n";
  expect_plans_agree(widened + gemm_text(130, 72, 200) + kOutputY, "wgmma_gemm depth=64", 3, small_gpu());
}

TEST(StreamK, ALastWaveIsSharedOutAndSummedBeforeTheEpilogue) {
  const std::string biased =
      "bias = input \"bias\" bf16[12]\nbiases = view [520, 12] bias[i1]\n"
      "z = add(y, biases)\noutput \"z\" z\n";
  expect_plans_agree(linear_text("bf16", 520, 12, 1560) + biased, "stream_k rows=256", 1, small_gpu());
}

TEST(StreamK, AWorkerMayHavePartsOfTwoTiles) {
  const std::string text = linear_text("f16", 260, 8, 2400) + gate_text(260, 4);
  expect_plans_agree(text, "stream_k rows=256", 1, {.multiprocessors = 3});
}

TEST(StreamK, AWorkerMayHaveNoPart) {
  expect_plans_agree(linear_text("f16", 60, 8, 1024) + kOutputY, "stream_k", 2, {.multiprocessors = 5});
}

TEST(StreamK, InClustersAndWithBlockScales) {
  expect_plans_agree(linear_text("f16", 1030, 16, 1600) + kOutputY, "stream_k cluster", 1, {.multiprocessors = 4});
  expect_plans_agree(block_scaled_text(20, 24, 2304, 128) + kOutputY, "stream_k block_scales", 1,
                     {.multiprocessors = 4});
}

}  // namespace
}  // namespace warpsmith
