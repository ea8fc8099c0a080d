#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/codegen/generate.h"
#include "compiler/fuse/loops.h"
#include "compiler/schedule/text.h"
#include "ir/evaluate.h"
#include "ir/support/text.h"
#include "ir/text.h"
#include "runtime/device/launch_lines.h"
#include "tune/default_reference.h"
#include "tune/simulate.h"
#include "tune/tune.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/judge/graph_facts.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

Graph loop_graph(const std::string& text) { return parse_graph("warpsmith graph 1\n" + text); }

/// Both text forms must read back too.
Schedule expect_loop_agrees(const std::string& text) {
  const Graph graph = loop_graph(text);
  EXPECT_EQ(to_text(parse_graph(to_text(graph))), to_text(graph));
  Schedule schedule = parse_schedule(to_text(plan_graph(graph, {}).schedule()));
  EXPECT_EQ(to_text(schedule), to_text(plan_graph(graph, {}).schedule()));
  EXPECT_EQ(disagreement(graph, schedule), "") << to_text(schedule);
  return schedule;
}

std::string decaying_sum(const std::string& head, int width = 24) {
  return fmt::format(R"(
h = input "h" f32[{1}]
x = input "x" f32[5, {1}]
last, all = loop {0} carries(h) slices(x) {{
  h = input "h" f32[{1}]
  x = input "x" f32[{1}]
  half = constant f32 0.5
  kept = mul(h, half)
  next = add(kept, x)
  output "next" next
  output "y" next
}}
output "last" last
output "all" all
)",
                     head, width);
}

std::string projected_rnn(int steps, int rows = 3) {
  return fmt::format(R"(
h = input "h" f32[{1}, 16]
x = input "x" f32[{0}, {1}, 12]
u = input "u" f32[12, 16]
w = input "w" f32[16, 16]
last, all = loop {0} carries(h) slices(x) captures(u, w) {{
  h = input "h" f32[{1}, 16]
  x = input "x" f32[{1}, 12]
  u = input "u" f32[12, 16]
  w = input "w" f32[16, 16]
  xs = view [{1}, 16, 12] x[i0, i2]
  us = view [{1}, 16, 12] u[i2, i1]
  xu = mul(xs, us)
  of_x = reduce sum xu axes[2]
  small = tanh(w)
  hs = view [{1}, 16, 16] h[i0, i2]
  ws = view [{1}, 16, 16] small[i2, i1]
  hw = mul(hs, ws)
  of_h = reduce sum hw axes[2]
  sum = add(of_x, of_h)
  next = tanh(sum)
  output "next" next
  output "y" next
}}
output "all" all
)",
                     steps, rows);
}

std::string doubling_until(const std::string& limit) {
  return R"(
x = input "x" f32[8]
yes = constant bool 1
zero = constant i32 0
go, steps, y = loop )" +
         limit + R"( while carries(yes, zero, x) {
  go = input "go" bool[]
  n = input "n" i32[]
  x = input "x" f32[8]
  one = constant i32 1
  four = constant i32 4
  m = add(n, one)
  again = less(m, four)
  y = add(x, x)
  output "again" again
  output "m" m
  output "y" y
}
output "steps" steps
output "y" y
)";
}

/// Every element of a step needs the other end of the step before.
std::string mixing_rows() {
  return R"(
h = input "h" f32[2048]
last = loop 4 carries(h) {
  h = input "h" f32[2048]
  turned = view [2048] h[2047 - i0]
  square = mul(h, h)
  next = sub(turned, square)
  small = tanh(next)
  output "next" small
}
output "last" last
)";
}

TEST(Loops, TheEvaluatorRunsForwardsAndBackwards) {
  const std::vector<float> first = {8};
  const std::vector<float> x = {1, 2, 3, 4, 5};
  const std::vector<const void*> inputs = {first.data(), x.data()};
  const std::vector<Elements> forward = evaluate(loop_graph(decaying_sum("5", 1)), inputs);
  EXPECT_THAT(forward[1].reals, testing::ElementsAre(5, 4.5, 5.25, 6.625, 8.3125));
  EXPECT_EQ(forward[0].reals[0], 8.3125);
  const std::vector<Elements> reversed = evaluate(loop_graph(decaying_sum("5 reversed", 1)), inputs);
  EXPECT_THAT(reversed[1].reals, testing::ElementsAre(3.8125, 5.625, 7.25, 8.5, 9));
  EXPECT_EQ(reversed[0].reals[0], 3.8125);
}

TEST(Loops, AStackedStateLivesInItsStack) {
  for (const int width : {24, 7}) {
    for (const char* head : {"5", "5 reversed"}) {
      const Graph graph = loop_graph(decaying_sum(head, width));
      const Schedule schedule = plan_plainly(graph, {}).schedule();
      EXPECT_EQ(disagreement(graph, schedule), "");
      ASSERT_EQ(schedule.loops.size(), 1);
      EXPECT_EQ(schedule.loops[0].end - schedule.loops[0].first, 1);
    }
  }
}

TEST(Loops, AnElementwiseStateStaysInRegisters) {
  for (const char* head : {"5", "5 reversed"}) EXPECT_TRUE(expect_loop_agrees(decaying_sum(head, 70)).loops.empty());
}

std::string rare_branch(const std::string& taken, const std::string& row) {
  return fmt::format(R"(
h = input "h" f32[6, 100]
taken = constant bool {}
go, y = loop 1 while rarely carries(taken, h) captures(h) {{
  go = input "go" bool[]
  otherwise = input "otherwise" f32[6, 100]
  h = input "h" f32[6, 100]
  last = loop 3 carries(h) {{
    h = input "h" f32[6, 100]
    turned = view [6, 100] h[{}, 99 - i1]
    square = mul(h, h)
    next = sub(turned, square)
    small = tanh(next)
    output "next" small
  }}
  no = constant bool 0
  output "no" no
  output "last" last
}}
output "y" y
)",
                     taken, row);
}

TEST(Loops, ARareBranchNeedsNoHostAndKeepsItsBlocksApart) {
  for (const auto& [row, blocks] : {std::pair("i0", 6), {"5 - i0", 1}}) {
    for (const char* taken : {"0", "1"}) {
      const Schedule schedule = expect_loop_agrees(rare_branch(taken, row));
      EXPECT_TRUE(schedule.loops.empty());
      const auto kernel = std::ranges::find(schedule.kernels, "rare_loop", &schedule::Kernel::name);
      ASSERT_NE(kernel, schedule.kernels.end());
      EXPECT_EQ(volume(kernel->grid), blocks);
    }
  }
}

TEST(Loops, WorkWithoutTheStateLeavesTheLoop) {
  const Schedule schedule = expect_loop_agrees(projected_rnn(4));
  EXPECT_EQ(schedule.loops.at(0).end - schedule.loops[0].first, 1);
  const Graph hoisted = with_work_hoisted(loop_graph(projected_rnn(4)));
  const std::string body = to_text(hoisted[hoisted.outputs()[0].node].loop->body);
  EXPECT_THAT(body, testing::Not(HasSubstr("12")));
  EXPECT_EQ(body.find("tanh"), body.rfind("tanh"));
}

/// Four gates of one GEMM, as an LSTM has.
std::string gated_steps(const std::string& type) {
  return fmt::format(R"(
h = input "h" {0}[64, 32]
w = input "w" {0}[32, 128]
last, all = loop 3 reversed carries(h) captures(w) {{
  h = input "h" {0}[64, 32]
  w = input "w" {0}[32, 128]
  hs = view [64, 128, 32] h[i0, i2]
  ws = view [64, 128, 32] w[i2, i1]
  terms = mul(hs, ws)
  sums = reduce sum terms axes[2]
  scale = constant {0} 0.03125
  gates = mul(sums, scale)
  a = view [64, 32] gates[i0, i1]
  b = view [64, 32] gates[i0, i1 + 32]
  c = view [64, 32] gates[i0, i1 + 64]
  d = view [64, 32] gates[i0, i1 + 96]
  ab = sub(a, b)
  cd = maximum(c, d)
  next = add(ab, cd)
  output "next" next
  output "y" next
}}
output "all" all
)",
                     type);
}

TEST(Loops, AStepTakesAnyPlanOfItsRegions) {
  for (const char* type : {"f32", "f16"}) {
    const Schedule schedule = expect_loop_agrees(gated_steps(type));
    EXPECT_EQ(schedule.loops.at(0).end - schedule.loops[0].first, 1);
    expect_plans_agree(gated_steps(type), "", 8);
  }
}

TEST(Loops, WeightsArePackedOnceAndTmaFollowsTheState) {
  const Graph graph = loop_graph(projected_rnn(3, 128));
  Planning planning = plan_graph(graph, {});
  Planning::Task& step = planning.tasks[planning.task_of_part[planning.fusion.loops.at(0).first]];
  step.chosen = plans_with(step.plans, "wgmma_gemm").at(0);
  const Schedule schedule = planning.schedule();
  EXPECT_LT(schedule.loops[0].end - schedule.loops[0].first, step.plans[step.chosen].steps.size());
  EXPECT_EQ(disagreement(graph, schedule), "");
}

TEST(Loops, TheScheduleDoesNotGrowWithTheCount) {
  const Graph graph = loop_graph(projected_rnn(100000));
  EXPECT_LE(plan_graph(graph, {}).schedule().launches.size(), 8);
  EXPECT_EQ(work_of(graph).gemm_flops, 2.0 * 100000 * 3 * 16 * (12 + 16));
}

TEST(Loops, StatesMaySwapAndSlicesMayBeViews) {
  expect_loop_agrees(R"(
a = input "a" f32[6]
b = input "b" f32[6]
x = input "x" f32[6, 4]
flipped = view [4, 6] x[i1, 3 - i0]
mirrored = view [4, 6] x[5 - i1, i0]
steps = iota f32[4] i0
p, q, ys = loop 4 carries(a, b) slices(flipped, mirrored, steps) {
  a = input "a" f32[6]
  b = input "b" f32[6]
  x = input "x" f32[6]
  z = input "z" f32[6]
  t = input "t" f32[]
  turned = view [6] a[5 - i0]
  sum = add(turned, x)
  zt = mul(z, t)
  y = add(zt, b)
  output "a.next" b
  output "b.next" sum
  output "y" y
}
output "q" q
output "ys" ys
output "p" p
)");
}

TEST(Loops, LoopsNest) {
  const Schedule schedule = expect_loop_agrees(R"(
h = input "h" f32[5]
x = input "x" f32[3, 4, 5]
last, all = loop 3 reversed carries(h) slices(x) {
  h = input "h" f32[5]
  x = input "x" f32[4, 5]
  end, ys = loop 4 carries(h) slices(x) {
    h = input "h" f32[5]
    x = input "x" f32[5]
    next = sub(x, h)
    y = mul(h, x)
    output "next" next
    output "y" y
  }
  next = add(end, h)
  output "next" next
  output "ys" ys
}
output "last" last
output "all" all
)");
  EXPECT_EQ(schedule.loops.size(), 2);
}

TEST(Loops, AWhileLoopEndsByItsConditionOrAtItsLimit) {
  expect_loop_agrees(doubling_until("4"));
  const Graph endless = loop_graph(doubling_until("3"));
  const std::vector<float> x(8);
  EXPECT_THAT(error_of<InputError>([&] { evaluate(endless, std::vector<const void*>{x.data()}); }),
              HasSubstr("after 3 steps"));
  const Schedule schedule = plan_graph(endless, {}).schedule();
  EXPECT_THAT(disagreement(loop_graph(doubling_until("4")), schedule), HasSubstr("after 3 steps"));
}

TEST(Loops, TheWidenedGraphGivesTheSameValues) {
  const Graph graph = loop_graph(decaying_sum("5 reversed", 1));
  const std::vector<float> x = {0.1, 0.2, 0.3, 0.4, 0.5};
  const std::vector<const void*> inputs = {x.data(), x.data()};
  EXPECT_EQ(evaluate(widened(graph), inputs)[1].reals, evaluate(graph, inputs)[1].reals);
}

TEST(Loops, OneLaunchRunsAllTheSteps) {
  const std::shared_ptr<Device> device = open_simulator({});
  // An element's neighbour is in its own block, but not in its own thread.
  std::string swapping = decaying_sum("5 reversed", 4096);
  const std::string own = "kept = mul(h, half)";
  swapping.replace(swapping.find(own), own.size(),
                   "other = view [4096] h[i0 / 2 * 2 + 1 - i0 % 2]\nkept = mul(other, half)");
  for (const auto& [text, meets] : {std::pair(swapping, false), {projected_rnn(3, 40), false}, {mixing_rows(), true}}) {
    const Tuned tuned = tune(loop_graph(text), device, {.launching = Launching::Megakernel});
    EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
    const Executable& executable = tuned.program->executable();
    EXPECT_TRUE(executable.loops.empty());
    const auto launch = std::ranges::find_if(executable.launches, [&](const Executable::Launch& each) {
      return each.cooperative && !contains(executable.sources[each.source].text, "if (step == 1) break;");
    });
    ASSERT_NE(launch, executable.launches.end());
    EXPECT_GT(launch->grid[0], 1);
    EXPECT_EQ(contains(executable.sources[launch->source].text, "await_steps(counters"), meets);
  }
}

TEST(Loops, LaunchLinesSayTheSame) {
  for (const std::string& text : {decaying_sum("5 reversed"), doubling_until("4")}) {
    const Graph graph = loop_graph(text);
    const Executable generated = generate(plan_plainly(graph, {}).schedule(), {}, Sources::Single);
    const LaunchLines lines(source_named("loop.cu", launch_lines_of(generated) + generated.sources[0].text));
    const std::shared_ptr<Device> device = open_simulator({});
    const auto program =
        device->load(compile(lines.bind(generated.inputs, generated.outputs), device->compile_options()));
    EXPECT_EQ(program->executable().loops.size(), 1);
    EXPECT_TRUE(verify_graph(graph, *program, device, {}).accepted());
  }
}

TEST(Loops, BadTextIsRefusedWithTheReason) {
  const auto with = [](std::string text, const std::string& old, const std::string& changed) {
    return text.replace(text.find(old), old.size(), changed);
  };
  const auto graph_error = [](const std::string& text) { return error_of<InputError>([&] { loop_graph(text); }); };
  EXPECT_THAT(graph_error(decaying_sum("4")), HasSubstr("needs f32[4, 24] for x, and is given f32[5, 24]"));
  EXPECT_THAT(graph_error(decaying_sum("0")), HasSubstr("steps, not 0"));
  EXPECT_THAT(graph_error(decaying_sum("5 while")), HasSubstr("slices and stacks nothing"));
  EXPECT_THAT(graph_error(with(decaying_sum("5"), "last, all", "last")), HasSubstr("1 names for 2 results"));
  EXPECT_THAT(graph_error(with(decaying_sum("5"), "\"next\" next", "\"next\" half")), HasSubstr("a step gives f32[]"));
  EXPECT_THAT(graph_error(with(doubling_until("4"), "while", "while rarely")), HasSubstr("a rare loop is"));

  const std::string schedule = to_text(plan_plainly(loop_graph(decaying_sum("5")), {}).schedule());
  const auto schedule_error = [](const std::string& text) {
    return error_of<InputError>([&] { generate(parse_schedule(text), {}); });
  };
  EXPECT_THAT(schedule_error(with(schedule, "loop 5", "loop 6")), HasSubstr("leaves"));
  EXPECT_THAT(schedule_error(with(schedule, "steps[24]", "steps[23]")), HasSubstr("not always aligned"));
  EXPECT_THAT(schedule_error(with(schedule, "loop 5", "loop 5 while h")), HasSubstr("one bool"));
}

}  // namespace
}  // namespace warpsmith
