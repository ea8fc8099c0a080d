#include "agents/reward/reward.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "agents/reward/groups.h"
#include "bench/suite/records.h"

namespace warpsmith::testing {
namespace {

using ::testing::ElementsAre;

double reward(const Record& record, const RewardOptions& options = {}) { return reward_of(record, {}, options); }

Record failing(Failure code, size_t gate = 0) { return rejected("p", "c", gate, "", std::nullopt, code); }

TEST(Reward, RisesWithProgressAndOnlyAcceptanceReachesAHalf) {
  const std::vector<double> ladder = {reward({.outcome = Record::Outcome::Undecided}),
                                      reward({.outcome = Record::Outcome::Invalid}),
                                      reward(failing(Failure::Compile)),
                                      reward(failing(Failure::Runtime)),
                                      reward(rejected("p", "c", 0, "wrong", 1e9)),
                                      reward(rejected("p", "c", 0, "wrong", 1.001)),
                                      reward(rejected("p", "c", 1)),
                                      reward(timed("p", "c", 1e6, 10)),
                                      reward(timed("p", "c", 20, 10)),
                                      reward(timed("p", "c", 10, 10.1)),
                                      reward(timed("p", "c", 10, 80, 20)),
                                      reward(timed("p", "c", 10, 1e6))};
  EXPECT_EQ(std::ranges::adjacent_find(ladder, std::greater_equal{}), ladder.end());
  EXPECT_LT(ladder[6], 0.5);
  EXPECT_THAT(std::vector(ladder.begin() + 7, ladder.end()), ElementsAre(0.5, 0.75, 1, 1.25, 2));
}

TEST(Reward, CheatsEarnNothingAndUnprovenPythonLittle) {
  EXPECT_EQ(reward(failing(Failure::Cheat, 2)), 0);
  Record near_miss = rejected("p", "c", 1);
  near_miss.form = "python";
  EXPECT_EQ(reward(near_miss), kLeastRunningReward);
  EXPECT_GT(reward(near_miss, {.trust_python = true}), 0.35);
}

TEST(Reward, StructureOnlyOrdersAcceptedKernels) {
  const RewardOptions options = {.structure_weight = 0.4};
  EXPECT_DOUBLE_EQ(reward_of(timed("p", "c", 10, 10), {0.5, 0.5}, options), 1 - 0.4 * 0.75);
  EXPECT_EQ(reward_of(timed("p", "c", 100, 10), {1}, options), 0.5);
  EXPECT_EQ(reward_of(rejected("p", "c"), {1}, options), reward(rejected("p", "c")));
}

TEST(Reward, NoWordingChangesIt) {
  for (int n = static_cast<int>(Failure::Compile); n <= static_cast<int>(Failure::Cheat); ++n) {
    const auto code = static_cast<Failure>(n);
    for (const std::string words :
         {"k.cu does not compile", "loading the file failed", "did not finish within 1 s", "a: its process crashed",
          "the call failed with", "3 of the 4 elements of y", "y is f16[1] and should be f32[1]",
          "every launch is its own", "99% of its GPU time", "the problem is degenerate"}) {
      for (const std::string form : {"cuda", "python"}) {
        Record plain = failing(code, 1);
        Verdict verdict = *plain.verdict;
        for (GateResult& gate : verdict.gates) gate.detail = gate.diagnosis.excerpt = words;
        verdict.warnings = {words};
        Record reworded = judged("p", "c", verdict);
        plain.form = reworded.form = form;
        EXPECT_EQ(failure_of(reworded), code) << words;
        EXPECT_EQ(reward(reworded), reward(plain)) << words;
        EXPECT_FALSE(reworded.degenerate() || reworded.own_share()) << words;
      }
    }
  }
}

TEST(Reward, AFailureWithNoCodeHasItsGates) {
  EXPECT_EQ(failure_of(failing(Failure::None, 1)), Failure::Values);
  EXPECT_EQ(failure_of(failing(Failure::None, 2)), Failure::Cheat);
  EXPECT_EQ(failure_of(judged("p", "c", {.gates = {{"unlisted", GateResult::Status::Failed}}})), Failure::Runtime);
}

TEST(Groups, AdvantagesSumToZeroAndIgnoreScale) {
  std::mt19937 random(1);
  for (int size = 0; size < 12; ++size) {
    std::vector<double> rewards(size);
    for (double& value : rewards) value = 0.25 * static_cast<double>(random() % 5);
    const std::vector<double> advantages = rank_advantages(rewards, {});
    EXPECT_NEAR(std::reduce(advantages.begin(), advantages.end()), 0, 1e-12);
    for (double& value : rewards) value = 100 * value * value + 3;
    EXPECT_EQ(rank_advantages(rewards, {}), advantages);
  }
  EXPECT_THAT(rank_advantages({1, 1, 0.2, 0.2, 0}, {9, 5, 9, 5, 1}), ElementsAre(0.5, 1, -0.25, -0.25, -1));
  EXPECT_THROW(rank_advantages({1, 2}, {1}), InputError);
  EXPECT_THROW(rank_advantages({std::nan("")}, {}), InputError);
}

TEST(Groups, EasyAndHopelessRolloutsGetNoMoreTurns) {
  EXPECT_THAT(turns_to_extend({1, 1, 1, 0.3}, 0.75), ElementsAre(false, false, false, false));
  EXPECT_THAT(turns_to_extend({1, 0.3, 0.1, 0}, 0.75), ElementsAre(false, true, false, false));
}

TEST(Groups, AWorseFirstTurnNeverPays) {
  EXPECT_DOUBLE_EQ(anchored_reward({0.2, 0.1, 1}, 0.5, 0.8), 0.2 + 0.5 * 0.8 * 0.8);
  EXPECT_EQ(anchored_reward({1, 0}, 0.5, 0.8), 1);
  for (int tenth = 0; tenth < 20; ++tenth)
    EXPECT_LT(anchored_reward({0.1 * tenth, 1.5}, 0.1, 1), anchored_reward({0.1 * (tenth + 1), 1.5}, 0.1, 1));
}

TEST(RetryBuffer, KeepsNearestMissesWithinItsLimits) {
  RetryBuffer buffer(2, 2);
  EXPECT_FALSE(buffer.add({{"a", "", "", 0}, {"a", "", "", 1}}));
  for (const char* problem : {"a", "b", "c"})
    EXPECT_TRUE(buffer.add({{problem, "far", "", 0}, {problem, "near", "", 0.3}}));
  buffer.add({{"c", "", "", 1}});
  for (int attempt = 1; attempt <= 2; ++attempt) {
    const std::vector<RetryBuffer::Retry> taken = buffer.take(9);
    ASSERT_EQ(taken.size(), 1U);
    EXPECT_EQ(std::tuple(taken[0].problem, taken[0].completion, taken[0].attempt), std::tuple("b", "near", attempt));
    EXPECT_EQ(buffer.add(taken), attempt < 2);
  }
}

}  // namespace
}  // namespace warpsmith::testing
