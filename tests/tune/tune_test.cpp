#include "tune/tune.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/store/store.h"
#include "tune/default_reference.h"
#include "tune/driver.h"
#include "tune/graphs.h"
#include "tune/records.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

class Tune : public testing::Test {
 protected:
  static Graph softmax_of(const std::string& shape) {
    return parse_graph("warpsmith graph 1\nx = input \"x\" bf16[" + shape + "]\n" + softmax_text(shape, "i0", 1) +
                       kOutputY);
  }

  const FreshCache cache_;
  std::shared_ptr<Device> device_ = open_device("sim");
};

TEST_F(Tune, VerifiesRecordsAndCachesAndADamagedCacheHeals) {
  const Graph graph = softmax_of("4, 100");
  const Tuned first = tune(graph, device_);
  EXPECT_TRUE(first.verdict.accepted()) << first.verdict.reason();
  EXPECT_FALSE(first.from_cache);
  EXPECT_FALSE(first.regions.at(0).microseconds);
  EXPECT_EQ(Store(store_path(cache_.path)).runs().size(), 1);

  const Tuned second = tune(graph, device_);
  EXPECT_TRUE(second.from_cache);
  EXPECT_EQ(second.schedule, first.schedule);

  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache_.path + "/programs")) {
    if (entry.is_regular_file()) std::ofstream(entry.path()) << "damaged";
  }
  EXPECT_FALSE(tune(graph, device_).from_cache);
  EXPECT_TRUE(tune(graph, device_).from_cache);
}

TEST_F(Tune, WhatTheReferenceRejectsIsNotCached) {
  const auto unary = [](const std::string& op) {
    return parse_graph("warpsmith graph 1\nx = input \"x\" f32[64]\ny = " + op + "(x)\n" + kOutputY);
  };
  const TuneOptions options{.reference = graph_reference(device_, unary("neg"))};
  EXPECT_EQ(tune(unary("abs"), device_, options).verdict.outcome(), Verdict::Outcome::Rejected);
  EXPECT_FALSE(tune(unary("abs"), device_, options).from_cache);
}

/// Its judge rejects every program until it has retreated so many times.
class Retreating : public Job {
 public:
  Retreating(Graph graph, int retreats, const std::shared_ptr<Device>& device, const TuneOptions& options)
      : Job(device, options), graph_(std::move(graph)), needed_(retreats) {}

 private:
  Planning plan() override { return plan_graph(graph_, device_->target()); }

  Verdict verify(const Tuned& /*tuned*/, const Planning& /*planning*/) override {
    const auto status = made_ < needed_ ? GateResult::Status::Failed : GateResult::Status::Passed;
    return {.gates = {{.name = "values", .status = status, .detail = fmt::format("attempt {}", made_)}}};
  }

  std::optional<std::string> retreat(Planning& planning) override {
    planning = plan_plainly(graph_, device_->target());
    return ++made_ <= 2 ? std::optional<std::string>("plain kernels") : std::nullopt;
  }

  const Graph graph_;
  const int needed_;
  int made_ = 0;
};

TEST_F(Tune, ARejectionCostsSpeedAndIsReportedOrElseStands) {
  const Graph graph = softmax_of("4, 100");
  int retreats = 0;
  const TuneOptions options{.on_retreat = [&] { ++retreats; }};
  const Tuned rescued = Retreating(graph, 2, device_, options).run();
  EXPECT_EQ(retreats, 2);
  EXPECT_TRUE(rescued.verdict.accepted());
  EXPECT_EQ(rescued.schedule, to_text(plan_plainly(graph, device_->target()).schedule()));
  EXPECT_THAT(rescued.verdict.warnings, testing::ElementsAre(testing::HasSubstr("attempt 0")));
  EXPECT_THAT(Retreating(graph, 3, device_, options).run().verdict.reason(), testing::HasSubstr("attempt 0"));
}

TEST_F(Tune, AWinnerIsKeptForItsOwnContestAndGpu) {
  keep_winner({}, "contest", {"plan\n2", 16, 12.5});
  EXPECT_THAT(recall_winner({}, "contest"), testing::Optional(testing::FieldsAre("plan\n2", 16, 12.5, 0)));
  EXPECT_FALSE(recall_winner({}, "another"));
  EXPECT_FALSE(recall_winner({.name = "T4"}, "contest"));
}

TEST_F(Tune, AGraphTooLargeToSimulateIsVerifiedSmallerAndSaysSo) {
  for (const Graph& graph : {softmax_of("1000000, 4096"),
                             parse_graph("warpsmith graph 1\n" + linear_text("bf16", 4096, 4096, 4096) + kOutputY)}) {
    const Tuned tuned = tune(graph, device_, {.will_run = false});
    EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
    EXPECT_THAT(tuned.verdict.simulated, testing::HasSubstr("on a smaller shape"));
  }
}

TEST(StandAlone, KeepsThePlansScratchInOrderThoughNoStepUsesSome) {
  const Planning planning =
      plan_graph(parse_graph("warpsmith graph 1\n" + linear_text("f32", 70, 40, 50) + kOutputY), {});
  const Region& region = planning.region(planning.tasks[0]);
  for (Plan plan : planning.tasks[0].plans) {
    plan.scratch.emplace_back("table", DType::I32, 7);
    const std::vector<schedule::Buffer> buffers = stand_alone(region, plan).buffers;
    ASSERT_EQ(buffers.size(), region.tensors.size() + plan.scratch.size());
    for (size_t n = 0; n < plan.scratch.size(); ++n)
      EXPECT_EQ(buffers[region.tensors.size() + n].spec.type_text(), plan.scratch[n].type_text());
  }
}

TEST(Widened, ComputesWhatTheEvaluatorDoes) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
x = input "x" f32[3]
third = constant f32 0.333
part = mul(x, third)
y = round_to(part, bf16)
whole = floor(y)
output "y" y
output "whole" whole
)");
  const float x[] = {3, -7.25F, 1000};
  const std::array<const void*, 1> inputs = {x};
  const Graph wide = widened(graph);
  EXPECT_EQ(wide[wide.outputs()[0].node].dtype, DType::F64);
  for (const int n : {0, 1}) EXPECT_EQ(evaluate(wide, inputs)[n].reals, evaluate(graph, inputs)[n].reals);
}

}  // namespace
}  // namespace warpsmith
