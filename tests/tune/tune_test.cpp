#include "tune/tune.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "ir/evaluate.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/store/store.h"
#include "tune/default_reference.h"
#include "tune/graphs.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

class Tune : public testing::Test {
 protected:
  void SetUp() override {
    folder_ = testing::TempDir() + "tune-XXXXXX";
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    outer_cache_ = cache_directory();
    setenv("WARPSMITH_CACHE_DIR", folder_.c_str(), 1);
  }

  void TearDown() override {
    setenv("WARPSMITH_CACHE_DIR", outer_cache_.c_str(), 1);
    std::filesystem::remove_all(folder_);
  }

  static Graph softmax_of(const std::string& shape) {
    return parse_graph("warpsmith graph 1\nx = input \"x\" bf16[" + shape + "]\n" + softmax_text(shape, "i0", 1) +
                       kOutputY);
  }

  std::string folder_;
  std::string outer_cache_;
  std::shared_ptr<Device> device_ = open_device("sim");
};

TEST_F(Tune, VerifiesRecordsAndCachesAndADamagedCacheHeals) {
  const Graph graph = softmax_of("4, 100");
  const Tuned first = tune(graph, device_);
  EXPECT_TRUE(first.verdict.accepted()) << first.verdict.reason();
  EXPECT_FALSE(first.from_cache);
  EXPECT_FALSE(first.regions.at(0).microseconds);
  EXPECT_EQ(Store(store_path(folder_)).runs().size(), 1);

  const Tuned second = tune(graph, device_);
  EXPECT_TRUE(second.from_cache);
  EXPECT_EQ(second.schedule, first.schedule);

  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_ + "/programs")) {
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

TEST_F(Tune, AGraphTooLargeToSimulateIsVerifiedSmallerAndSaysSo) {
  for (const Graph& graph : {softmax_of("1000000, 4096"),
                             parse_graph("warpsmith graph 1\n" + linear_text("bf16", 4096, 4096, 4096) + kOutputY)}) {
    const Tuned tuned = tune(graph, device_, {.will_run = false});
    EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
    EXPECT_THAT(tuned.verdict.simulated, testing::HasSubstr("on a smaller shape"));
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
