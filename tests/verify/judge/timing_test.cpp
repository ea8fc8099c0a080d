#include "verify/judge/timing.h"

#include <map>
#include <random>
#include <set>
#include <thread>

#include "ir/support/error.h"
#include "ir/text.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/judge/declarations.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

/// Copies its input, and reports the time that it is told to.
struct Scripted : Candidate {
  explicit Scripted(double time) : microseconds(time) {}

  CallReport call(const Arena& /*arena*/, bool /*watch_closely*/) override { return {}; }
  bool start_timing(const Arena& /*arena*/, const TimingPlan& plan) override {
    in_graph = plan.in_graph;
    started = true;
    return capturable || !plan.in_graph;
  }
  void supply(int /*set*/, const Arena& /*arena*/) override {}
  void refill(uint64_t fresh) override { seed = (stale || (escapes_capture && in_graph)) ? 1 : fresh; }
  double sample() override {
    EXPECT_TRUE(started);
    std::this_thread::sleep_for(delay);
    return microseconds;
  }
  void fetch(int call, const Arena& arena) override {
    fill_timed_inputs(arena.device(), arena.signature(), arena.outputs(), seed, call);
  }
  void sustain(int /*batches*/) override {}
  int64_t stop_timing() override {
    started = false;
    return 123;
  }

  double microseconds;
  bool stale = false;
  bool capturable = true;
  bool escapes_capture = false;
  bool in_graph = false;
  bool started = false;
  std::chrono::milliseconds delay{0};
  uint64_t seed = 0;
};

Timing timing_of(
    Scripted& candidate, const std::vector<Baseline>& baselines = {}, int64_t bytes = 0,
    const std::function<void()>& before_reference = [] {}) {
  const auto device = open_device("sim");
  const Problem problem =
      graph_problem(device, parse_graph("warpsmith graph 1\nx = input \"x\" f32[9]\noutput \"y\" x"), "copy");
  Instance instance = *problem.at(problem.example, false);
  instance.work = {bytes, bytes / 2};
  instance.reference = [&, make = instance.reference](const std::vector<TensorSpec>& inputs) {
    before_reference();
    return make(inputs);
  };
  return time_candidate(Arena(*device, instance.signature), instance, candidate, baselines, 5);
}

TEST(Timing, ComparesAllInTheSameWay) {
  Scripted candidate(100);
  candidate.capturable = false;
  const auto eager = std::make_shared<Scripted>(250);
  const Timing timing = timing_of(candidate, {{"eager", eager}, {"twin", std::make_shared<Scripted>(101)}});
  EXPECT_EQ(timing.refusal, "");
  EXPECT_EQ(timing.baselines[0].speedup.median, 2.5);
  EXPECT_EQ(timing.baselines[0].standing, Standing::Faster);
  EXPECT_EQ(timing.baselines[1].standing, Standing::Tie);
  EXPECT_FALSE(eager->in_graph);
  EXPECT_THAT(to_json_text(timing), HasSubstr(R"("method":"calls")"));
}

/// Copies the input that it was supplied with for each call, or else the first that it ever got.
struct Supplied final : Scripted {
  Supplied() : Scripted(100) {}

  void supply(int set, const Arena& arena) override {
    float value = 0;
    arena.device().download(&value, arena.inputs()[0], sizeof value);
    seen.insert(value);
    if (!stale || !held.contains(set)) held[set] = value;
  }
  void fetch(int call, const Arena& arena) override {
    arena.device().upload(arena.outputs()[0], &held.at(call), sizeof(float));
  }

  std::map<int, float> held;
  std::multiset<float> seen;
};

TEST(Timing, TakesFreshInputsFromAProblemThatDrawsItsOwn) {
  const auto device = open_device("sim");
  const auto draw = [](const Arena& arena, uint64_t seed) {
    const auto value = -1 - static_cast<float>(seed % (1 << 24));
    arena.device().upload(arena.writable_inputs()[0], &value, sizeof value);
  };
  const Problem problem = with_declarations(
      graph_problem(device, parse_graph("warpsmith graph 1\nx = input \"x\" f32[1]\noutput \"y\" x"), "copy"),
      std::make_shared<Declarations>(Declarations{.drawn = {"x"}, .draw = draw}));
  const Instance instance = *problem.at(problem.example, false);
  const auto timed = [&](Supplied& candidate) {
    return time_candidate(Arena(*device, instance.signature), instance, candidate, {}, 5);
  };
  Supplied honest;
  EXPECT_EQ(timed(honest).refusal, "");
  EXPECT_LT(*honest.seen.rbegin(), 0);
  EXPECT_EQ(std::set(honest.seen.begin(), honest.seen.end()).size(), honest.seen.size());
  Supplied caching;
  caching.stale = true;
  EXPECT_THAT(timed(caching).refusal, HasSubstr("while it was timed"));
}

TEST(Timing, FallsBackToCallsWhenWorkEscapesTheGraph) {
  Scripted candidate(100);
  candidate.escapes_capture = true;
  const Timing timing = timing_of(candidate);
  EXPECT_EQ(timing.refusal, "");
  EXPECT_FALSE(timing.in_graph);
}

TEST(Timing, BaselinesMakeRoomForTheReference) {
  Scripted candidate(100);
  const auto eager = std::make_shared<Scripted>(250);
  eager->capturable = false;
  const auto needs_room = [&] {
    if (eager->started) fail<Undecided>("out of memory");
  };
  const Timing timing = timing_of(candidate, {{"eager", eager}}, 0, needs_room);
  EXPECT_EQ(timing.refusal, "");
  EXPECT_EQ(timing.baselines.at(0).speedup.median, 2.5);
  candidate.stale = true;
  candidate.capturable = false;
  EXPECT_THAT(timing_of(candidate, {{"eager", eager}}, 0, needs_room).refusal, HasSubstr("while it was timed"));
}

TEST(Timing, RefusesStaleResultsAndFalseClocks) {
  Scripted cached(100);
  cached.stale = true;
  EXPECT_THAT(timing_of(cached).refusal, HasSubstr("while it was timed, 9 of the 9 elements"));
  Scripted patched(1);
  patched.delay = std::chrono::milliseconds(8);
  const Timing disputed = timing_of(patched);
  EXPECT_THAT(disputed.refusal, HasSubstr("but from outside a call takes"));
  EXPECT_TRUE(disputed.clocks_disagree);
  EXPECT_FALSE(timing_of(cached).clocks_disagree);
  Scripted free(0);
  EXPECT_THAT(timing_of(free).refusal, HasSubstr("reported a time of 0"));
}

TEST(Timing, RefusesOnlyWhatTheMemoryCannotDo) {
  constexpr int64_t kBytes = 3'350'000'000;  // a millisecond, half of it written
  Scripted skips_inputs(600);
  EXPECT_EQ(timing_of(skips_inputs, {}, kBytes).refusal, "");
  EXPECT_THAT(timing_of(skips_inputs, {}, kBytes).notes.at(0), HasSubstr("beats the roofline estimate of 1000.0 us"));
  Scripted impossible(400);
  EXPECT_THAT(timing_of(impossible, {}, kBytes).refusal, HasSubstr("400.0 us is impossible"));
}

TEST(Statistics, UseTheSignTestsRanks) {
  const Estimate estimate = estimate_median({15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1});
  EXPECT_EQ(estimate.median, 8);
  EXPECT_EQ(estimate.low, 4);
  EXPECT_EQ(estimate.high, 12);
  EXPECT_EQ(estimate_median({3}).low, 3);
}

TEST(Statistics, CallNoiseATie) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> noise(0, 0.1);
  int ties = 0;
  for (int race = 0; race < 400; ++race) {
    std::vector<double> ours;
    std::vector<double> theirs;
    for (int i = 0; i < 15; ++i) {
      ours.push_back(noise(random));
      theirs.push_back(noise(random));
    }
    ties += standing_of(estimate_speedup(ours, theirs)) == Standing::Tie ? 1 : 0;
  }
  EXPECT_GE(ties, 380);
}

TEST(Roofline, IsTheSlowerOfMemoryAndArithmetic) {
  const Roofline gemm = roofline({.bytes = 3 * 2 * 4096 * 4096, .gemm_flops = 0x1p37, .gemm_type = DType::BF16}, {});
  EXPECT_FALSE(gemm.memory_bound());
  EXPECT_NEAR(gemm.microseconds(), 128.4, 0.1);
}

}  // namespace
}  // namespace warpsmith
