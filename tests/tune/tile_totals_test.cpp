#include <fmt/core.h>
#include <gtest/gtest.h>

#include "compiler/fuse/totals.h"
#include "ir/text.h"
#include "tune/region_verdicts.h"
#include "tune/simulate.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

/// Gives y.
std::string linear(int rows, int columns, int depth) {
  return fmt::format(R"(x = input "x" bf16[{0}, {2}]
w = input "w" bf16[{1}, {2}]
xs = view [{0}, {1}, {2}] x[i0, i2]
ws = view [{0}, {1}, {2}] w[i1, i2]
terms = mul(xs, ws)
y = reduce sum terms axes[2]
output "y" y
)",
                     rows, columns, depth);
}

/// A channels-last convolution, and a batch norm that updates its running mean.
std::string normed_convolution(int batch, int channels, int side) {
  return fmt::format(R"(x = input "x" bf16[{0}, {2}, {2}, 16]
w = input "w" bf16[{1}, 3, 3, 16]
running = input "running" f32[{1}]
zero = constant bf16 0.0
xs = view [{0}, {2}, {2}, {1}, 3, 3, 16] x[i0, i1 + i4 - 1, i2 + i5 - 1, i6] if i1 + i4 >= 1 && i1 + i4 < {3} && i2 + i5 >= 1 && i2 + i5 < {3} else zero
ws = view [{0}, {2}, {2}, {1}, 3, 3, 16] w[i3, i4, i5, i6]
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5, 6]
wide = cast(y, f32)
mean = reduce moments.mean wide axes[0, 1, 2]
m2 = reduce moments.m2 wide axes[0, 1, 2]
scale = rsqrt(m2)
means = view [{0}, {2}, {2}, {1}] mean[i3]
scales = view [{0}, {2}, {2}, {1}] scale[i3]
centred = sub(wide, means)
normed = mul(centred, scales)
narrow = cast(normed, bf16)
moved = add(running, mean)
output "y" y
output "normed" narrow
update running with moved
)",
                     batch, channels, side, side + 1);
}

/// At sizes that the simulator runs quickly, the regions would stay apart. Each of `wanted` must have a plan.
void expect_totals_agree(const std::string& graph_text, const std::vector<std::string>& wanted,
                         const Target& target = {}) {
  const Graph graph = parse_graph("warpsmith graph 1\n" + graph_text);
  Fusion fusion = fuse(graph);
  make_totals(fusion, [](const auto&...) { return true; });
  Planning planning = plan_regions(std::move(fusion), target);
  Planning::Task& task = planning.tasks[0];
  ASSERT_TRUE(planning.region(task).has_totals());
  for (const std::string& each : wanted) {
    const std::vector<size_t> places = plans_with(task.plans, each);
    ASSERT_FALSE(places.empty()) << each;
    task.chosen = places[0];
    EXPECT_EQ(disagreement(graph, planning.schedule(), 1, target), "") << task.plans[task.chosen].description();
  }
}

/// So that each block takes several tiles.
Target with_few_multiprocessors() {
  Target target;
  target.multiprocessors = 2;
  return target;
}

TEST(TileTotals, GiveABatchNormItsStatistics) {
  expect_totals_agree(normed_convolution(3, 24, 7), {"tile_totals", "in_turn"});
  expect_totals_agree(normed_convolution(5, 64, 13), {"tile_totals ping_pong", "tile_totals cluster=2"},
                      with_few_multiprocessors());
}

TEST(TileTotals, SumWhatFollowsTheGemmOverSeveralTilesOfColumns) {
  const std::string sums = R"(g = input "g" bf16[330, 136]
gated = mul(y, g)
bias = reduce sum y axes[0]
gain = reduce sum gated axes[0]
most = reduce max y axes[0]
output "bias" bias
output "gain" gain
output "most" most
)";
  expect_totals_agree(linear(330, 136, 32) + sums,
                      {"tile_totals columns=64 ping_pong", "tile_totals columns=64 cluster=2", "in_turn"},
                      with_few_multiprocessors());
}

TEST(TileTotals, ReadTheInputsThatTheEpilogueStaged) {
  const std::string gated = R"(g = input "g" bf16[330, 136]
u = input "u" bf16[330, 136]
of_g = mul(y, u)
of_u = mul(y, g)
bias = reduce sum of_g axes[0]
output "of_g" of_g
output "of_u" of_u
output "bias" bias
)";
  expect_totals_agree(linear(330, 136, 160) + gated,
                      {"staged_inputs ping_pong columns=64", "staged_inputs cluster=2", "staged_inputs warpgroups=2"},
                      with_few_multiprocessors());
}

TEST(TileTotals, CoverEverySubpixelOfATransposedConvolution) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
x = input "x" bf16[2, 32, 4, 6] strides[768, 1, 192, 32]
w = input "w" bf16[32, 136, 4, 4] strides[2176, 1, 544, 136]
zero = constant bf16 0.0
ws = view [2, 136, 11, 15, 32, 2, 2] w[i4, i1, i5 * 2 + i2 % 2, i6 * 2 + i3 % 2]
xs = view [2, 136, 11, 15, 32, 2, 2] x[i0, i4, i2 / 2 - i5, i3 / 2 - i6] if i6 < i3 / 2 + 1 && i3 / 2 < i6 + 6 && i5 < i2 / 2 + 1 && i2 / 2 < i5 + 4 else zero
terms = mul(xs, ws)
y = reduce sum terms axes[4, 5, 6]
most = reduce max y axes[0, 2, 3]
output "y" y strides[22440, 1, 2040, 136]
output "most" most
)");
  Fusion fusion = fuse(graph);
  make_totals(fusion, [](const auto&...) { return true; });
  Planning planning = plan_regions(std::move(fusion), {});
  Planning::Task& task = planning.tasks[0];
  ASSERT_TRUE(planning.region(task).has_totals());
  EXPECT_TRUE(plans_with(task.plans, "tile_totals merged_axes").empty());
  EXPECT_EQ(disagreement(graph, planning.schedule()), "");
}

TEST(TileTotals, AreMadeOnlyWhereTheySaveMoreThanALaunch) {
  const std::string bias = "bias = reduce sum y axes[0]\noutput \"bias\" bias\n";
  EXPECT_EQ(planning_of(linear(256, 256, 256) + bias).fusion.parts.size(), 2);
  const Planning large = planning_of(linear(16384, 1024, 256) + bias);
  ASSERT_EQ(large.fusion.parts.size(), 1);
  const std::vector<Plan>& plans = large.tasks[0].plans;
  EXPECT_NE(plans[0].strategy, plans[1].strategy);
}

TEST(TileTotals, AreJudgedOnASmallerShape) {
  const Planning planning = planning_of(normed_convolution(64, 64, 56));
  ASSERT_TRUE(planning.region(planning.tasks[0]).has_totals());
  const Verdict verdict = verify_reduced(planning, open_simulator({}), Level::Quick);
  EXPECT_TRUE(verdict.accepted());
}

}  // namespace
}  // namespace warpsmith
