#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/race_inputs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// Defines `offsets`, for rows that end at `ends`.
std::string offsets_text(const std::vector<int>& ends) {
  std::string sum = "0";
  for (size_t row = 0; row < ends.size(); ++row)
    sum += fmt::format(" + (i0 > {}) * {}", row, ends[row] - (row == 0 ? 0 : ends[row - 1]));
  return fmt::format("offsets = iota i32[{}] {}\n", ends.size() + 1, sum);
}

/// Defines `y` as a[span].T @ b[span] for each row's span, for `a` of [k, m] and `b` of [k, n].
std::string outer_products_text(int k, int m, int n, const std::string& mode = "") {
  return fmt::format(
      "left = view [{0}, {1}, {2}] a[i0, i1]\nright = view [{0}, {1}, {2}] b[i0, i2]\nterms = mul(left, right)\n"
      "y = ragged sum terms by offsets {3}\n",
      k, m, n, mode);
}

std::string operands_text(const std::string& type, int k, int m, int n) {
  return fmt::format("a = input \"a\" {0}[{1}, {2}]\nb = input \"b\" {0}[{1}, {3}]\n", type, k, m, n);
}

// Rows that are empty, end within the first step, fill whole steps and take many. Some entries are in none.
const std::vector<int> kUneven = {0, 5, 5, 70, 134, 135, 390, 390};

std::string uneven_text(const std::string& type, int m, int n, const std::string& mode = "") {
  return operands_text(type, 400, m, n) + offsets_text(kUneven) + outer_products_text(400, m, n, mode);
}

TEST(RaggedGemms, UnevenAndEmptyRows) {
  const std::string text = uneven_text("bf16", 136, 40) + kOutputY;
  for (const char* wanted : {"depth=64", "depth=32", "ping_pong"})
    expect_plans_agree(text, std::string("wgmma_gemm ") + wanted, 2, small_gpu());
  expect_plans_agree(uneven_text("bf16", 256, 128) + kOutputY, "cluster", 1, small_gpu());
}

TEST(RaggedGemms, AnotherRowsInfinitiesStayOut) {
  const Graph graph = parse_graph("warpsmith graph 1\n" + uneven_text("f16", 32, 32) + kOutputY);
  Planning planning = plan_graph(graph, small_gpu());
  Planning::Task& task = planning.tasks.back();
  for (const char* wanted : {"wgmma_gemm depth=64", "wgmma_gemm depth=32", "warp_gemm"}) {
    task.chosen = plans_with(task.plans, wanted).at(0);
    EXPECT_EQ(disagreement(graph, planning.schedule(), 1, small_gpu(), /*infinities=*/24), "") << wanted;
  }
}

TEST(RaggedGemms, TheLastRowMayLieInTheLastStep) {
  const std::string text = operands_text("bf16", 128, 24, 16) + offsets_text({63, 64, 127, 128});
  expect_plans_agree(text + outer_products_text(128, 24, 16) + kOutputY, "wgmma_gemm", 3, small_gpu());
}

TEST(RaggedGemms, OperandsThatTmaCantReadArePacked) {
  expect_plans_agree(uneven_text("bf16", 37, 24) + kOutputY, "packed", 2, small_gpu());
  const std::string dense_depth = "a = input \"a\" f16[400, 24] strides[1, 400]\nb = input \"b\" f16[400, 16]\n";
  expect_plans_agree(dense_depth + offsets_text(kUneven) + outer_products_text(400, 24, 16) + kOutputY, "packed", 2);
}

TEST(RaggedGemms, WorkOnTheResultSharesTheKernel) {
  const std::string text = uneven_text("bf16", 32, 40) + R"(old = input "old" bf16[8, 40, 32]
turned = view [8, 40, 32] y[i0, i2, i1]
z = add(old, turned)
output "z" z
)";
  EXPECT_EQ(planning_of(text).tasks.size(), 2);  // with the one that makes the offsets
  expect_plans_agree(text, "wgmma_gemm", 2, small_gpu());
}

TEST(RaggedGemms, AnotherReductionOfTheRowsKeepsApart) {
  const std::string text = uneven_text("bf16", 32, 16) + kOutputY + R"(bias = ragged sum b by offsets
squares = mul(y, y)
norm = reduce sum squares axes[1, 2]
output "bias" bias
output "norm" norm
)";
  expect_plans_agree(text, "wgmma_gemm", 1, small_gpu());
}

TEST(RaggedGemms, Float32AndTargetsWithoutWgmma) {
  expect_plans_agree(uneven_text("f32", 20, 12) + kOutputY, "warp_gemm", 2);
  expect_plans_agree(uneven_text("f32", 20, 12, "tf32") + kOutputY, "warp_gemm", 1);
  expect_plans_agree(uneven_text("bf16", 20, 12) + kOutputY, "warp_gemm", 2, {.name = "A100", .capability = 80});
  expect_plans_agree(uneven_text("f64", 4, 6) + kOutputY, "ragged", 1);
}

TEST(RaggedGemms, AnyNumberOfEntriesTakesWgmma) {
  const Planning planning = planning_of(R"(size n in [256, 8192]
a = input "a" bf16[n, 512]
offsets = input "offsets" i32[9]
left = view [n, 512, 512] a[i0, i1]
right = view [n, 512, 512] a[i0, i2]
terms = mul(left, right)
y = ragged sum terms by offsets
)" + kOutputY);
  EXPECT_TRUE(plan_has(planning.tasks[0].plans[0], "wgmma_gemm"));
}

TEST(RaggedGemms, AnOffsetPastTheEntriesTraps) {
  const std::string text = operands_text("bf16", 128, 16, 16) + offsets_text({60, 129});
  const Graph graph = parse_graph("warpsmith graph 1\n" + text + outer_products_text(128, 16, 16) + kOutputY);
  Planning planning = plan_graph(graph, {});
  Planning::Task& task = planning.tasks.back();
  task.chosen = plans_with(task.plans, "wgmma_gemm").at(0);
  EXPECT_THAT(disagreement(graph, planning.schedule()), testing::HasSubstr("trap"));
}

TEST(RaggedGemms, TheRaceDrawsRisingOffsetsAndTheEstimateCountsEachEntryOnce) {
  const Planning planning = planning_of(operands_text("bf16", 32768, 1024, 1024) + offsets_text({1, 2, 3, 4}) +
                                        outer_products_text(32768, 1024, 1024) + kOutputY);
  const Planning::Task& task = planning.tasks.back();
  EXPECT_EQ(std::ranges::count(rules_for(planning.region(task)).value(), true, &InputRule::ascending), 1);
  const double dense = planning_of(linear_text("bf16", 4096, 1024, 8192) + kOutputY).tasks[0].plans[0].estimate;
  EXPECT_NEAR(task.plans[0].estimate, dense, dense / 4);
  const std::string text = to_text(planning.schedule());
  EXPECT_EQ(to_text(parse_schedule(text)), text);
}

}  // namespace
}  // namespace warpsmith
