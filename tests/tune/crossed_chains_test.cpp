// Attention's backward pass: two GEMM chains that share their scores.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "compiler/fuse/crossing.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/region_verdicts.h"
#include "tune/simulate.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

struct Backward {
  int heads = 1;
  int sharers = 1;  // of a head's keys
  int queries = 0;
  int keys = 0;
  int features = 16;
  std::string seen = "1";  // by query i2 and key i3
  std::string hidden = "-inf";

  /// The scale keeps the weights near 1, whatever the logsumexp is. A query that sees no key has the mask's number in
  /// its logsumexp, if `blank` says so.
  std::string text(const std::string& blank = "0") const {
    return fmt::format(R"(q = input "q" bf16[{0}, {1}, {2}, {4}]
k = input "k" bf16[{0}, {3}, {4}]
v = input "v" bf16[{0}, {3}, {4}]
g = input "g" bf16[{0}, {1}, {2}, {4}]
given = input "total" f32[{0}, {1}, {2}]
mean = input "mean" f32[{0}, {1}, {2}]
scale = constant f32 0.015625
zero = constant f32 0.0
low = constant f32 {6}
blank = iota bool[{0}, {1}, {2}] {7}
total = where(blank, low, given)
q_all = view [{0}, {1}, {2}, {3}, {4}] q[i0, i1, i2, i4]
k_all = view [{0}, {1}, {2}, {3}, {4}] k[i0, i3, i4]
q_wide = cast(q_all, f32)
k_wide = cast(k_all, f32)
qk = mul(k_wide, q_wide)
products = reduce sum qk axes[4] tf32
scaled = mul(products, scale)
seen = iota bool[{0}, {1}, {2}, {3}] {5}
mask = where(seen, zero, low)
scores = add(scaled, mask)
totals = view [{0}, {1}, {2}, {3}] total[i0, i1, i2]
shifted = sub(scores, totals)
p = exp(shifted)
g_all = view [{0}, {1}, {2}, {3}, {4}] g[i0, i1, i2, i4]
v_all = view [{0}, {1}, {2}, {3}, {4}] v[i0, i3, i4]
g_wide = cast(g_all, f32)
v_wide = cast(v_all, f32)
gv = mul(v_wide, g_wide)
dp = reduce sum gv axes[4] tf32
means = view [{0}, {1}, {2}, {3}] mean[i0, i1, i2]
centred = sub(dp, means)
ds_wide = mul(p, centred)
ds_scaled = mul(ds_wide, scale)
ds = cast(ds_scaled, bf16)
ds_rows = view [{0}, {1}, {2}, {4}, {3}] ds[i0, i1, i2, i4]
k_rows = view [{0}, {1}, {2}, {4}, {3}] k[i0, i4, i3]
dq_terms = mul(ds_rows, k_rows)
dq = reduce sum dq_terms axes[4]
ds_columns = view [{0}, {3}, {4}, {1}, {2}] ds[i0, i3, i4, i1]
q_columns = view [{0}, {3}, {4}, {1}, {2}] q[i0, i3, i4, i2]
dk_terms = mul(ds_columns, q_columns)
dk = reduce sum dk_terms axes[3, 4]
p_narrow = cast(p, bf16)
p_columns = view [{0}, {3}, {4}, {1}, {2}] p_narrow[i0, i3, i4, i1]
g_columns = view [{0}, {3}, {4}, {1}, {2}] g[i0, i3, i4, i2]
dv_terms = mul(p_columns, g_columns)
dv = reduce sum dv_terms axes[3, 4]
output "dq" dq
output "dk" dk
output "dv" dv
)",
                       heads, sharers, queries, keys, features, seen, hidden, blank);
  }
};

constexpr char kCausal[] = "i3 < i2 + 1";

Graph graph_of(const std::string& text) { return parse_graph("warpsmith graph 1\n" + text); }

/// Whether or not crossing pays at this size.
Planning crossed_planning(const Graph& graph) {
  Fusion fusion = fuse_for(graph, {});
  cross_chains(fusion, [](const Region&) { return true; });
  return plan_regions(std::move(fusion), {});
}

/// The first and the last of the plans that have `wanted`.
void expect_crossed_plans_agree(const std::string& text, const std::string& wanted) {
  const Graph graph = graph_of(text);
  Planning planning = crossed_planning(graph);
  Planning::Task& task = planning.tasks.back();
  const std::vector<size_t> matching = plans_with(task.plans, wanted);
  ASSERT_FALSE(matching.empty()) << wanted;
  for (const size_t plan : std::set{matching.front(), matching.back()}) {
    task.chosen = plan;
    EXPECT_EQ(disagreement(graph, planning.schedule()), "") << task.plans[plan].description();
  }
}

TEST(CrossedChains, EveryKindOfPlanAgrees) {
  const std::string text = Backward{.queries = 197, .keys = 140, .features = 32}.text();
  for (const char* wanted : {"crossed", "in_producer", "in_turn"}) expect_crossed_plans_agree(text, wanted);
}

TEST(CrossedChains, GroupedHeadsWithACausalMask) {
  expect_crossed_plans_agree(Backward{.sharers = 2, .queries = 260, .keys = 260, .seen = kCausal}.text(), "crossed");
}

TEST(CrossedChains, AWindowWithHeadsOf80) {
  const Backward window = {.queries = 170, .keys = 170, .features = 80, .seen = "i3 < i2 + 1 && i2 < i3 + 9"};
  expect_crossed_plans_agree(window.text(), "in_producer");
}

TEST(CrossedChains, AFiniteMaskSkipsNothingInAHeadWithAWhollyMaskedRow) {
  const Backward late = {.heads = 2, .queries = 260, .keys = 260, .seen = "i3 + i0 * 5 < i2 + 1", .hidden = "-65536.0"};
  for (const char* wanted : {"crossed masked_rows", "in_turn"})
    expect_crossed_plans_agree(late.text("i2 < i0 * 5"), wanted);
}

TEST(CrossedChains, DeterministicResultsTakeNoAtomics) {
  const Graph graph = graph_of(Backward{64, 1, 2048, 2048, 128}.text());
  EXPECT_NE(to_text(plan_graph(graph, {}).schedule()).find("atomic sum"), std::string::npos);
  const Planning ordered = plan_regions(cut_graph(graph, {}, /*deterministic=*/true), {});
  EXPECT_EQ(to_text(ordered.schedule()).find("atomic"), std::string::npos);
}

TEST(CrossedChains, ALargeOneIsVerifiedOnASmallerShapeAndItsScheduleParses) {
  const Planning planning = planning_of(Backward{16, 4, 2048, 2048, 128, kCausal}.text());
  ASSERT_TRUE(crossed_sum(planning.fusion.parts.back().region));
  const std::string text = to_text(planning.schedule());
  EXPECT_EQ(to_text(parse_schedule(text)), text);
  EXPECT_TRUE(verify_reduced(planning, open_simulator({}), Level::Quick).accepted());
}

TEST(CrossedChains, TheJudgeSeesTheAtomicsOfOnePassAlone) {
  const Planning planning = crossed_planning(graph_of(Backward{.queries = 70, .keys = 70}.text()));
  const Planning::Task& task = planning.tasks.back();
  for (const bool crossed : {true, false}) {
    const Plan& plan = task.plans[plans_with(task.plans, crossed ? "crossed" : "in_turn").at(0)];
    const Verdict verdict = verify_region(planning.region(task), plan, open_simulator({}), Level::Full);
    EXPECT_TRUE(verdict.accepted());
    const auto is_of_atomics = [](const std::string& warning) { return warning.starts_with("it uses atomics"); };
    EXPECT_EQ(std::ranges::any_of(verdict.warnings, is_of_atomics), crossed);
  }
}

}  // namespace
}  // namespace warpsmith
