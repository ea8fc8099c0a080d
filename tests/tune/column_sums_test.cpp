#include <fmt/core.h>
#include <gtest/gtest.h>

#include "compiler/fuse/totals.h"
#include "ir/text.h"
#include "tune/region_verdicts.h"
#include "tune/simulate.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

/// A layer norm's backward pass, but for its scales. `rest` makes the column sums.
std::string norm_gradient(const std::string& type, int rows, int length, const std::string& rest) {
  return fmt::format(R"(g = input "g" {0}[{1}, {2}]
x = input "x" {0}[{1}, {2}]
w = input "w" {0}[{2}]
r = input "r" f32[{1}]
narrow = cast(r, {0})
ws = view [{1}, {2}] w[i1]
rs = view [{1}, {2}] narrow[i0]
weighted = mul(g, ws)
most = reduce max weighted axes[1]
mosts = view [{1}, {2}] most[i0]
centered = sub(weighted, mosts)
dx = mul(centered, rs)
gx = mul(g, x)
output "dx" dx
output "most" most
)",
                     type, rows, length) +
         rest;
}

const std::string kWeightSums =
    "dw = reduce sum gx axes[0]\ndb = reduce sum g axes[0]\noutput \"dw\" dw\noutput \"db\" db\n";

/// At sizes that the simulator runs quickly, the cost model would keep the regions apart.
void expect_shared_plans_agree(const std::string& graph_text) {
  const Graph graph = parse_graph("warpsmith graph 1\n" + graph_text);
  Fusion fusion = fuse(graph);
  make_totals(fusion, [](const auto&...) { return true; });
  Planning planning = plan_regions(std::move(fusion), {});
  Planning::Task& task = planning.tasks[0];
  ASSERT_TRUE(planning.region(task).has_totals());
  for (; task.chosen < task.plans.size(); task.chosen += task.plans.size() / 4 + 1)
    EXPECT_EQ(disagreement(graph, planning.schedule()), "") << task.plans[task.chosen].description();
}

TEST(ColumnSums, ComeFromTheOnePassOverTheRows) {
  EXPECT_EQ(planning_of(norm_gradient("bf16", 16384, 4096, kWeightSums)).fusion.parts.size(), 1);
  expect_shared_plans_agree(norm_gradient("bf16", 137, 200, kWeightSums));
  expect_shared_plans_agree(norm_gradient("f32", 30, 131, kWeightSums));
  expect_shared_plans_agree(norm_gradient("f16", 499, 24, kWeightSums));
}

TEST(ColumnSums, OfWhatThePassStoresAndWithWorkAfterThem) {
  const std::string rest = "total = reduce sum dx axes[0]\ny = mul(total, w)\noutput \"y\" y\n";
  expect_shared_plans_agree(norm_gradient("f32", 41, 1048, rest));
}

TEST(ColumnSums, StayApartIfTheRowsNeedThem) {
  const Planning planning = planning_of(R"(x = input "x" f32[4096, 1024]
total = reduce sum x axes[0]
totals = view [4096, 1024] total[i1]
scaled = mul(x, totals)
y = reduce sum scaled axes[1]
output "y" y
)");
  EXPECT_EQ(planning.fusion.parts.size(), 2);
}

TEST(ColumnSums, AreVerifiedOnASmallerShape) {
  const Planning planning = planning_of(norm_gradient("bf16", 16384, 768, kWeightSums));
  ASSERT_TRUE(planning.region(planning.tasks[0]).has_totals());
  EXPECT_TRUE(verify_reduced(planning, open_simulator({}), Level::Quick).accepted());
}

}  // namespace
}  // namespace warpsmith
