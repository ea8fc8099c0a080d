#include "tune/family/family.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "compiler/schedule/validate.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

Graph parsed(const std::string& text) { return parse_graph("warpsmith graph 1\n" + text, "graph"); }

std::string verdict_on(const Compiled& compiled, const Graph& graph, const std::shared_ptr<Device>& device) {
  return verify(device, *device->load(compiled), graph_reference(device, graph), {rules_of(graph), precision_of(graph)})
      .reason();
}

/// Plans a graph of the size `n`, which is `unit` times 1 to `most`, and judges some plans at each of `steps`.
void expect_plans_hold(const std::string& text, int64_t unit, int64_t most, const Extents& steps,
                       const std::string& wanted = "", size_t tried = 3) {
  const Graph graph = parsed("size n in [1, 100000]\n" + text);
  const auto device = open_simulator({.target = small_gpu()});
  Planning planning =
      plan_graph(with_sizes(graph, {{"n", Index::variable("size0", {1, most}) * unit}}), device->target());
  size_t offered = 0;
  for (Planning::Task& task : planning.tasks) {
    const auto unwanted = [&](const Plan& plan) {
      return !wanted.empty() && plan.strategy.name != wanted && !plan.parameters.has(wanted);
    };
    if (std::ranges::all_of(task.plans, unwanted)) continue;
    std::erase_if(task.plans, unwanted);
    offered = std::max(offered, task.plans.size());
  }
  ASSERT_GT(offered, 0) << wanted;
  for (size_t n = 0; n < std::min(tried, offered); ++n) {
    for (Planning::Task& task : planning.tasks) task.chosen = n * task.plans.size() / std::min(tried, offered);
    Schedule bounded = planning.schedule();
    for (schedule::Kernel& kernel : bounded.kernels) schedule::keep_in_bounds(kernel);
    const std::string schedule = to_text(bounded);
    Sizing sizing;
    Compiled compiled = compile(generate(parse_schedule(schedule), device->target(), Sources::Single, &sizing),
                                device->compile_options());
    for (const int64_t count : steps) {
      sizing.apply(compiled.executable, {{"size0", count}});
      ASSERT_EQ(verdict_on(compiled, specialize(graph, {{"n", unit * count}}), device), "") << count << "\n"
                                                                                            << schedule;
    }
  }
}

TEST(SizedPlans, MapsWithBroadcastsAndTransposes) {
  const std::string text = R"(x = input "x" bf16[3, n, 8]
w = input "w" bf16[8, n]
ws = view [3, n, 8] w[i2, i1]
y = mul(x, ws)
)" + kOutputY;
  expect_plans_hold(text, 1, 200, {1, 37, 200}, "", 4);
}

TEST(SizedPlans, RowsOfAnyLength) {
  const std::string text = "x = input \"x\" f32[5, n]\n" + softmax_text("5, n", "i0", 1) + kOutputY;
  expect_plans_hold(text, 1, 700, {1, 2, 7, 333, 700}, "", 4);
  expect_plans_hold(text, 8, 600, {1, 77, 600}, "hold_in_shared", 1);
}

TEST(SizedPlans, SplitMeansAndScans) {
  expect_plans_hold(R"(x = input "x" f32[n, 6]
total = reduce sum x axes[0]
count = iota f32[6] n
y = div(total, count)
running = scan sum x axes[0]
output "running" running
)" + kOutputY,
                    1, 3000, {1, 65, 3000}, "split", 2);
}

std::string sized_linear(const std::string& m, const std::string& n, const std::string& k) {
  return fmt::format(R"(x = input "x" bf16[{0}, {2}]
w = input "w" bf16[{1}, {2}]
xs = view [{0}, {1}, {2}] x[i0, i2]
ws = view [{0}, {1}, {2}] w[i1, i2]
terms = mul(xs, ws)
y = reduce sum terms axes[2]
output "y" y
)",
                     m, n, k);
}

TEST(SizedPlans, ProductsAlongEachAxis) {
  expect_plans_hold(sized_linear("n", "72", "24"), 1, 700, {1, 129, 700}, "warpgroups");
  expect_plans_hold(sized_linear("70", "n", "16"), 8, 40, {1, 33}, "warpgroups", 2);
  expect_plans_hold(sized_linear("20", "24", "n"), 1, 300, {1, 64, 299}, "warpgroups", 1);
  expect_plans_hold(sized_linear("n", "40", "n"), 8, 12, {1, 11}, "warp_gemm", 1);
}

TEST(SizedPlans, CausalAttention) {
  expect_plans_hold(R"(q = input "q" bf16[2, n, 16]
k = input "k" bf16[2, n, 16]
v = input "v" bf16[2, n, 16]
qs = view [2, n, n, 16] q[i0, i1, i3]
ks = view [2, n, n, 16] k[i0, i2, i3]
qk = mul(qs, ks)
narrow = reduce sum qk axes[3]
products = cast(narrow, f32)
hidden = constant f32 -inf
scores = view [2, n, n] products[i0, i1, i2] if i2 <= i1 else hidden
)" + softmax_text("2, n, n", "i0, i1", 2, "scores", "p") +
                        R"(weights = round_to(p, bf16)
ws = view [2, n, 16, n] weights[i0, i1, i3]
vs = view [2, n, 16, n] v[i0, i3, i2]
wv = mul(ws, vs)
y = reduce sum wv axes[3]
)" + kOutputY,
                    1, 400, {1, 65, 200}, "keys", 2);
}

Tuned covered(Family& family, const Graph& graph, const Extents& example) {
  family::Source source = family::source_of(graph);
  return family.cover([&](const Extents&) { return source; }, source.domain.ranges, example);
}

TEST(Families, CoverTwoSizesWithAFewMembers) {
  const Graph graph =
      parsed("size a in [1, 40]\nsize b in [2, 30]\nx = input \"x\" f32[a, b]\ny = reduce max x axes[1]\n" + kOutputY);
  const auto device = open_device("sim");
  Family family = family_of(graph, device, {});
  EXPECT_EQ(covered(family, graph, {4, 9}).verdict.domain,
            "a from 1 to 40 and b from 8 to 24 in steps of 8; a from 1 to 40 and b from 2 to 30");
  std::mt19937 random(1);
  for (int n = 0; n < 20; ++n) {
    const Extents sizes = {static_cast<int64_t>(1 + random() % 40), static_cast<int64_t>(2 + random() % 29)};
    const Graph fixed = specialize(graph, {{"a", sizes[0]}, {"b", sizes[1]}});
    EXPECT_EQ(verdict_on(family.find(sizes).value().program->compiled(), fixed, device), "");
  }
  EXPECT_FALSE(family.find({41, 8}));
}

/// One member, grown around `first`, must be right at each of `others`.
void expect_one_member_serves(const std::string& text, int64_t first, const Extents& others) {
  const Graph graph = parsed("size n in [1, 5000]\n" + text + kOutputY);
  const auto device = open_device("sim");
  Family family = family_of(graph, device, {});
  family.grow(family::source_of(graph), {first});
  for (const int64_t n : others)
    EXPECT_EQ(verdict_on(family.find({n}).value().program->compiled(), specialize(graph, {{"n", n}}), device), "") << n;
}

TEST(Families, ServeEveryRemainderOfAHalvedSize) {
  expect_one_member_serves("x = input \"x\" f32[n + 1]\ny = view [(n + 1) / 2] x[2 * i0 + 1]\n", 99, {1, 2, 100, 107});
}

TEST(Families, CarryAChangeOfRule) {
  // The last 6 elements, or all if there are fewer.
  expect_one_member_serves(R"(x = input "x" f32[n]
zero = constant f32 0.0
last = view [6] x[n - 6 + i0] if n + i0 >= 6 else zero
y = reduce sum last axes[0]
)",
                           50, {1, 5, 6, 7, 100});
}

TEST(Facts, ConditionsOnOneSizeNarrowItsSpan) {
  const Index n = Index::variable("n", {2, 1 << 20});
  const Index m = Index::variable("m", {2, 1 << 20});
  const auto described = [&](const Index& holds, int64_t value) {
    const family::Domain domain{{"n", "m"}, {n.range(), m.range()}, {{holds, "it holds"}}};
    return domain.describe(domain.narrowed({{1, 256}, {7, 7}}, {value, 7}));
  };
  EXPECT_EQ(described(negate(equal(n, 128)), 50), "n from 2 to 127 and m = 7");
  EXPECT_EQ(described(negate(equal(n, 128)), 200), "n from 129 to 256 and m = 7");
  EXPECT_EQ(described(less(m * 2, n / 3), 50), "n from 45 to 256 and m = 7");
  EXPECT_EQ(described(equal(n % 4, 3), 11), "n from 3 to 255 in steps of 4 and m = 7");
  EXPECT_EQ(described(negate(equal(n % 8, 0)), 11), "n from 2 to 256 and m = 7, where it holds");
}

TEST(Bounds, AnAccessIsProvedOrGuarded) {
  const auto guards_added = [](const std::string& condition) {
    Schedule schedule = parse_schedule(R"(warpsmith schedule 1
size n in [1, 1000]
kernel fill {
  writes y f32[n * 3]
  grid(block: (n + 31) / 32)
  threads(thread: 32)
  run {
    one = constant f32 1.0
    store y[(block * 32 + thread) * 3 + 2] = one if )" +
                                       condition + "\n}\n}\n");
    const int added = schedule::keep_in_bounds(schedule.kernels[0]);
    EXPECT_EQ(schedule::keep_in_bounds(schedule.kernels[0]), 0);
    return added;
  };
  EXPECT_EQ(guards_added("block * 32 + thread < n"), 0);
  EXPECT_EQ(guards_added("block * 32 + thread <= n"), 1);
}

}  // namespace
}  // namespace warpsmith
