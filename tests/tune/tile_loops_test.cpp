#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/region_verdicts.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

/// Rows of a state, each through a GEMM at every step. `more` is a further stack.
Graph mixing_loop(const std::string& head, const std::string& more, const std::string& precision = " tf32") {
  return parse_graph(fmt::format(R"(warpsmith graph 1
h = input "h" f32[5, 72, 32]
w = input "w" f32[9, 5, 32, 32]
x = input "x" f32[9, 5, 72, 32]
last, more = loop 9 {} carries(h) slices(w, x) {{
  h = input "h" f32[5, 72, 32]
  w = input "w" f32[5, 32, 32]
  x = input "x" f32[5, 72, 32]
  hs = view [5, 72, 32, 32] h[i0, i1, i3]
  ws = view [5, 72, 32, 32] w[i0, i3, i2]
  hw = mul(hs, ws)
  mixed = reduce sum hw axes[3]{}
  next = add(mixed, x)
  more = {}
  output "next" next
  output "more" more
}}
output "last" last
output "more" more
)",
                                 head, precision, more));
}

TEST(TileLoops, EveryPlanOfAFiniteLoopIsJudgedOnAFewSteps) {
  const std::shared_ptr<Device> device = open_device("sim");
  for (const char* head : {"finite", "reversed finite"}) {
    const Graph graph = mixing_loop(head, "reduce sum mixed axes[2]");
    EXPECT_EQ(to_text(parse_graph(to_text(graph))), to_text(graph));
    Planning planning = plan_graph(graph, device->target());
    ASSERT_TRUE(planning.fusion.loops.empty());
    std::erase_if(planning.tasks, [&](const Planning::Task& task) { return !planning.region(task).steps; });
    ASSERT_EQ(planning.tasks.size(), 1);
    ASSERT_EQ(planning.tasks[0].plans.size(), 4);
    for (; planning.tasks[0].chosen < 4; ++planning.tasks[0].chosen)
      EXPECT_TRUE(verify_reduced(planning, device, Level::Quick).accepted()) << head << planning.tasks[0].chosen;
  }
}

TEST(TileLoops, ASumOverTheRowsFollowsTheLoop) {
  const Planning planning = plan_graph(mixing_loop("finite", "reduce sum next axes[1]"), {});
  EXPECT_TRUE(planning.fusion.loops.empty());
  EXPECT_EQ(summary(planning.fusion.parts.back().region), "sum of 1440 rows of 72");
}

TEST(TileLoops, ALoopThatMayMeetInfinitiesGetsARareBranch) {
  const Fusion fusion = plan_graph(mixing_loop("", "neg(mixed)"), {}).fusion;
  EXPECT_TRUE(
      std::ranges::any_of(fusion.parts, [](const Fusion::Part& part) { return part.region.steps.has_value(); }));
  ASSERT_FALSE(fusion.loops.empty());
  EXPECT_EQ(fusion.loops[0].form, Fusion::Loop::Form::RareBranch);
}

TEST(TileLoops, FullPrecisionKeepsTheLaunches) {
  for (const char* head : {"", "finite"})
    EXPECT_THAT(to_text(plan_graph(mixing_loop(head, "neg(mixed)", ""), {}).schedule()), HasSubstr("\nloop 9 {"));
}

}  // namespace
}  // namespace warpsmith
