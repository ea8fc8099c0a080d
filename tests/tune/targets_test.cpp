// Every architecture of the table gets kernels that assemble, and that are right where the simulator can run them.
#include <gmock/gmock.h>

#include <set>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "ir/text.h"
#include "runtime/device/compile.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

Graph sample_of(const std::string& type) {
  return parse_graph("warpsmith graph 1\n" + linear_text(type, 80, 72, 64) +
                     softmax_text("80, 64", "i0", 1, "x", "weights") + kOutputY + "output \"weights\" weights\n");
}

TEST(Targets, EachArchitectureRunsAGemmAndASoftmax) {
  for (const Architecture& architecture : architectures()) {
    Target target = Target::of(architecture);
    target.multiprocessors = 2;
    for (const char* type : {"f16", "bf16", "f32"}) {
      SCOPED_TRACE(target.architecture() + " " + type);
      const Graph graph = sample_of(type);
      const Schedule schedule = plan_graph(graph, target).schedule();
      const Compiled assembled = compile(generate(schedule, target, Sources::Single), {target});
      EXPECT_FALSE(assembled.binaries.at(0)->cubin.empty());
      if (architecture.simulated) {
        EXPECT_EQ(disagreement(graph, schedule, 1, target), "");
      }
    }
  }
}

TEST(Plans, KeysTellARegionsPlansApartWhateverTheirWords) {
  const Planning planning = plan_graph(sample_of("bf16"), {});
  for (const Planning::Task& task : planning.tasks) {
    std::set<std::string> keys;
    for (const Plan& plan : task.plans) EXPECT_TRUE(keys.insert(plan.key()).second) << plan.key();
  }
  Plan plan{
      {"gemm", "a GEMM"}, Parameters().add("rows", "4x32", " of ({0})").add("warps", 1, " on {0} warp{s}"), "sum"};
  plan.parameters.add("stages", 2, " in {0} stage{s}").flag("ping_pong", ", in ping-pong");
  EXPECT_EQ(plan.key(), "gemm rows=4x32 warps=1 stages=2 ping_pong=1");
  EXPECT_EQ(plan.description(), "sum; a GEMM of (4x32) on 1 warp in 2 stages, in ping-pong");
  EXPECT_TRUE(Parameters().add("rows", 8, "these words") == Parameters().add("rows", 8, "others"));
}

TEST(Targets, TuringHasTensorCoresForF16Alone) {
  const Target turing = Target::of(architectures().front());
  expect_plans_agree(linear_text("f16", 40, 24, 96) + kOutputY, "warp_gemm", 2, turing);
  const Planning planning = plan_graph(sample_of("bf16"), turing);
  EXPECT_THAT(generate(planning.schedule(), turing, Sources::Single).sources[0].text,
              testing::Not(testing::HasSubstr("mma.sync")));
}

}  // namespace
}  // namespace warpsmith
