#include <gtest/gtest.h>

#include "compiler/pipeline.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

std::string row_softmax(const std::string& type, int rows, int length) {
  return fmt::format("x = input \"x\" {}[{}, {}]\n", type, rows, length) +
         softmax_text(fmt::format("{}, {}", rows, length), "i0", 1) + kOutputY;
}

TEST(RowReductions, FromPartOfAWarpToABlock) {
  expect_plans_agree(row_softmax("f32", 37, 24), "column_threads", 3);
  expect_plans_agree(row_softmax("bf16", 3, 1531), "column_threads", 4);
}

TEST(RowReductions, AcrossACluster) { expect_plans_agree(row_softmax("f32", 2, 8203), "cluster", 4); }

TEST(RowReductions, HeldInSharedMemory) { expect_plans_agree(row_softmax("f16", 2, 9001), "hold_in_shared", 4); }

TEST(RowReductions, SplitIntoChunks) { expect_plans_agree(row_softmax("f32", 1, 20011), "split", 2); }

TEST(RowReductions, ChunksStoreWhatTheyComputeForEachColumn) {
  expect_plans_agree(R"(x = input "x" f32[2, 20011]
doubled = add(x, x)
most = reduce max doubled axes[1]
mosts = view [2, 20011] most[i0]
below = sub(doubled, mosts)
y = reduce sum below axes[1]
output "doubled" doubled
output "below" below
)" + kOutputY,
                     "split", 3);
}

TEST(ColumnReductions, AnInfiniteMeanStaysSo) {
  const std::string text = "x = input \"x\" f32[700, 20]\ny = reduce moments.mean x axes[0]\n" + kOutputY;
  const Graph graph = parse_graph("warpsmith graph 1\n" + text);
  EXPECT_EQ(disagreement(graph, planning_of(text).schedule(), 1, {}, /*infinities=*/9), "");
}

TEST(ColumnReductions, MomentsAndPlaces) {
  const std::string graph = R"(x = input "x" f32[700, 20]
spread = reduce moments.m2 x axes[0]
place = reduce argmax.index x axes[0]
output "spread" spread
output "place" place
)";
  expect_plans_agree(graph, "rows_first", 3);
  expect_plans_agree(graph, "split", 2);
}

TEST(ColumnReductions, AWarpTakesSeveralRunsOfAnOddLine) {
  const std::string graph = R"(x = input "x" f32[2, 77, 301]
total = reduce sum x axes[1]
place = reduce argmax.index x axes[1]
output "total" total
output "place" place
)";
  expect_plans_agree(graph, "row_threads=32 row_vector=1 row_unroll=4", 2);
  expect_plans_agree(graph, "row_threads=32 row_vector=1 row_unroll=8", 1);
}

TEST(PairReductions, DistancesAndTheNearestElementAtRaggedSizes) {
  expect_plans_agree(R"(a = input "a" f32[2, 70, 44]
b = input "b" f32[2, 37, 44]
weights = input "weights" f32[44]
firsts = view [2, 70, 37, 44] a[i0, i1, i3]
seconds = view [2, 70, 37, 44] b[i0, i2, i3]
ws = view [2, 70, 37, 44] weights[i3]
apart = sub(firsts, seconds)
far = abs(apart)
weighted = mul(far, ws)
total = reduce sum weighted axes[3]
nearest = reduce argmin.index far axes[3]
output "total" total
output "nearest" nearest
)",
                     "pairwise");
}

TEST(PairReductions, GemmsOfFloat64WithATransposedOperand) {
  expect_plans_agree(linear_text("f64", 45, 33, 50) + kOutputY, "pairwise", 2);
  expect_plans_agree(linear_text("f64", 33, 45, 7, true) + kOutputY, "pairwise", 2);
}

TEST(Scatters, FewBinsAreReducedInSharedMemory) {
  for (const char* kind : {"sum i32", "max f32", "sum f64", "min i64"}) {
    const std::string text = fmt::format(R"(places = input "places" i64[4201]
values = input "values" {1}[4201, 3]
start = input "start" {1}[5, 3]
each = view [4201, 3] places[i0]
y = scatter {0} values (each: 5) into start[k0, i1]
)",
                                         std::string(kind, 3), kind + 4);
    expect_plans_agree(text + kOutputY, "private_bins", 2, small_gpu());
  }
}

TEST(Scans, InOneBlockAndInChunks) {
  const std::string graph = "x = input \"x\" f32[2, 9001]\ny = scan sum x axes[1]\n" + kOutputY;
  expect_plans_agree(graph, "steps", 3);
  expect_plans_agree(graph, "split", 2);
}

TEST(Scans, EveryItemStartsFromItsOwnIdentity) {
  const std::string start = R"(x = input "x" f32[2, 2048]
amount = abs(x)
one = constant f32 1.0
above = add(amount, one)
below = neg(above)
minus = div(below, above)
)";
  for (const char* scan : {"prod minus", "max below", "min above", "softmax.max below"})
    expect_plans_agree(fmt::format("{}y = scan {} axes[1]\n{}", start, scan, kOutputY), "column_unroll", 2);
}

TEST(Scans, AShiftedOneIsOneRegion) {
  const std::string graph = R"(x = input "x" f32[3, 999]
sums = scan sum x axes[1]
fill = constant f32 7.0
y = view [3, 1004] sums[i0, i1 - 2] if i1 >= 2 && i1 < 1001 else fill
)" + kOutputY;
  EXPECT_EQ(plan_graph(parse_graph("warpsmith graph 1\n" + graph), {}).tasks.size(), 1);
  expect_plans_agree(graph, "", 3);
}

TEST(Maps, SmallOnesInOneLaunch) { expect_plans_agree(kMapsAroundAReduction); }

TEST(Maps, Transposing) {
  expect_plans_agree(R"(a = input "a" bf16[72, 40]
b = input "b" bf16[40, 72]
transposed = view [72, 40] b[i1, i0]
y = add(a, transposed)
)" + kOutputY,
                     "side", 3);
  expect_plans_agree("x = input \"x\" f32[300, 12] strides[1, 300]\ny = neg(x)\n" + kOutputY, "side", 2);
  expect_plans_agree("x = input \"x\" f16[3, 136, 75] strides[10200, 1, 136]\ny = neg(x)\n" + kOutputY, "stage_side",
                     4);
}

}  // namespace
}  // namespace warpsmith
