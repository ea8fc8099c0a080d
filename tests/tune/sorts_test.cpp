#include <gtest/gtest.h>

#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// Both fields of the sort of `x`.
std::string sorted_text(const std::string& x, const std::string& how) {
  return fmt::format("y = sort value {0} {1}\nplace = sort index {0} {1}\noutput \"place\" place\n", x, how) + kOutputY;
}

std::string sort_text(const std::string& type, const std::string& how) {
  return "x = input \"x\" " + type + "\n" + sorted_text("x", how);
}

/// Defines `x`, with so many different values that a lost candidate shows.
std::string varied_text(const std::string& shape) {
  return fmt::format("a = input \"a\" i32[{0}]\nn = iota i32[{0}] i1 * 7919 % 10007\nx = mul(a, n)\n", shape);
}

TEST(Sorts, BitonicNetworksFromOneThreadToABlock) {
  expect_plans_agree(sort_text("f32[37, 13]", "axes[1]"), "block_sort", 3);
  expect_plans_agree(sort_text("bf16[3, 700]", "axes[1] descending"), "block_sort", 3);
  expect_plans_agree(sort_text("i8[50, 3]", "axes[0]"), "block_sort", 1);
  expect_plans_agree("x = input \"x\" f32[2, 1024]\ny = sort value x axes[1] descending\n" + kOutputY, "block_sort", 2);
}

TEST(Sorts, ARunningTopK) {
  expect_plans_agree(sort_text("f32[9, 128]", "axes[1] descending first 8"), "block_sort", 3);
  expect_plans_agree(varied_text("2, 3001") + sorted_text("x", "axes[1] descending first 50"), "block_sort", 4);
  expect_plans_agree(sort_text("f16[5, 90]", "axes[1] first 1"), "block_sort", 1);
}

TEST(Sorts, ATopKOfTheBestThreadsKeys) {
  expect_plans_agree(varied_text("2, 3001") + sorted_text("x", "axes[1] descending first 50"), "filtered", 2);
  expect_plans_agree("x = input \"x\" i32[7, 200]\ny = sort value x axes[1] first 5\n" + kOutputY, "filtered", 2);
}

TEST(Sorts, ATopKInChunks) {
  expect_plans_agree(varied_text("1, 9001") + sorted_text("x", "axes[1] descending first 5"), "split", 1);
}

TEST(Sorts, RadixSorts) {
  expect_plans_agree(varied_text("2, 2500") + sorted_text("x", "axes[1] descending"), "radix_sort", 2);
  expect_plans_agree(sort_text("u8[1, 34000]", "axes[1] first 20000"), "radix_sort tile=1024", 1);
}

TEST(Sorts, ADigitsTalliesFitInSharedMemory) {
  const std::string graph = R"(a = input "a" i32[1, 40000]
top = constant i32 2047
x = bit_and(a, top)
)" + sorted_text("x", "axes[1]");
  EXPECT_TRUE(plan_has(planning_of(graph).tasks[0].plans[0], "radix_sort passes=1"));
  const Planning small = plan_graph(parse_graph("warpsmith graph 1\n" + graph), {.shared_bytes_per_block = 64 << 10});
  EXPECT_TRUE(plan_has(small.tasks[0].plans[0], "radix_sort passes=2"));
}

TEST(Sorts, ElementsOf64BitsAreSortedByHalves) {
  expect_plans_agree(sort_text("f64[3, 40]", "axes[1] first 7"), "", 1);
}

TEST(Sorts, RoutingTakesTwoLaunchesAndSortsByCounting) {
  const std::string graph = "x = input \"x\" f32[64, 128]\n" + softmax_text("64, 128", "i0", 1, "x", "p") + R"(
shares = sort value p axes[1] descending first 8
chosen = sort index p axes[1] descending first 8
sum = reduce sum shares axes[1]
sums = view [64, 8] sum[i0]
weights = div(shares, sums)
output "weights" weights
flat = view [512] chosen[i0 / 8, i0 % 8]
)" + sorted_text("flat", "axes[0]");
  EXPECT_EQ(planning_of(graph).schedule().launches.size(), 2);
  expect_plans_agree(graph, "radix_sort passes=1", 1);
}

TEST(Sorts, NearestNeighboursStoreNoDistances) {
  const std::string graph = linear_text("bf16", 128, 2100, 32) + "wide = cast(y, f32)\n" +
                            "best = sort value wide axes[1] first 3\nplace = sort index wide axes[1] first 3\n" +
                            "output \"best\" best\noutput \"place\" place\n";
  for (const schedule::Buffer& buffer : planning_of(graph).schedule().buffers)
    EXPECT_LT(buffer.spec.numel(), 128 * 2100 / 2);
  expect_plans_agree(graph, "wgmma_gemm runs", 3);
}

TEST(Sorts, ScatteredRowsAreSummedBySortedSegments) {
  for (const int channels : {16, 11}) {
    expect_plans_agree(fmt::format(R"(x = input "x" bf16[333, {0}]
to = input "to" i64[333]
base = input "base" f32[5, {0}]
wide = cast(x, f32)
places = view [333, {0}] to[i0]
y = scatter sum wide (places: 5) into base[k0, i1]
)",
                                   channels) +
                           kOutputY,
                       "sorted_segments", 2);
  }
}

TEST(Sorts, TextFormsReadBack) {
  const std::string graph =
      to_text(parse_graph("warpsmith graph 1\n" + sort_text("f32[3, 9000]", "axes[1] descending first 300")));
  EXPECT_EQ(to_text(parse_graph(graph)), graph);
  Planning planning = plan_graph(parse_graph(graph), {});
  for (const char* strategy : {"block_sort", "radix_sort"}) {
    planning.tasks[0].chosen = plans_with(planning.tasks[0].plans, strategy).at(0);
    const std::string text = to_text(planning.schedule());
    EXPECT_EQ(to_text(parse_schedule(text)), text);
  }
}

}  // namespace
}  // namespace warpsmith
