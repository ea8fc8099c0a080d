#include "runtime/device/timer.h"

#include <gmock/gmock.h>

namespace warpsmith {
namespace {

using testing::ElementsAre;

/// Its `disturbed`th sample, the two lone calls included, takes five times as long.
Contender taking(double microseconds, int disturbed = -1, Burst* last = nullptr) {
  return [=, samples = std::make_shared<int>(0)](const Burst& burst) {
    if (last != nullptr) *last = burst;
    return [=] { return (++*samples == disturbed ? 5 : 1) * microseconds * burst.calls * burst.repeats; };
  };
}

std::vector<int> rounds_of(const std::vector<Measurement>& results) {
  std::vector<int> rounds;
  for (const Measurement& result : results) rounds.push_back(result.rounds);
  return rounds;
}

TEST(Timer, DropsOnlyThoseThatAreClearlySlower) {
  const std::vector contenders = {taking(100), taking(102, 3), taking(110), taking(200), taking(400)};
  const std::vector<Measurement> results = time_in_turn(contenders);
  EXPECT_THAT(rounds_of(results), ElementsAre(12, 12, 5, 2, 1));
  EXPECT_EQ(results[1].microseconds, 102);
  EXPECT_THAT(rounds_of(time_in_turn(contenders, {.only_the_fastest = false})), ElementsAre(12, 12, 5, 2, 2));
}

TEST(Timer, EveryCallIsReplayedFromAGraphAndAShortOneIsLedInAndRepeated) {
  Burst burst;
  time_in_turn(std::vector{taking(5, -1, &burst)}, {.sets = 32});
  EXPECT_THAT(burst, testing::FieldsAre(32, 4, true, true));
  time_in_turn(std::vector{taking(5, -1, &burst)});
  EXPECT_THAT(burst, testing::FieldsAre(40, 1, true, true));
  time_in_turn(std::vector{taking(8000, -1, &burst)}, {.sets = 2});
  EXPECT_THAT(burst, testing::FieldsAre(1, 1, true, false));
  time_in_turn(std::vector{taking(8000, -1, &burst)});  // a large model's step has hundreds of launches
  EXPECT_THAT(burst, testing::FieldsAre(1, 1, true, false));
  time_in_turn(std::vector{taking(800, -1, &burst)}, {.captures_long_calls = false});
  EXPECT_THAT(burst, testing::FieldsAre(1, 1, false, true));
}

TEST(Timer, AnErrorCostsOneContenderAndAFaultEndsTheRace) {
  const auto throwing = [](auto error) { return [=](const Burst&) -> std::function<double()> { throw error; }; };
  const std::vector<Measurement> results =
      time_in_turn(std::vector<Contender>{throwing(Undecided("no room")), taking(100)});
  EXPECT_EQ(results[0].failure, "no room");
  EXPECT_EQ(results[1].microseconds, 100);
  EXPECT_THROW(time_in_turn(std::vector<Contender>{throwing(KernelFault("trap")), taking(100)}), KernelFault);
}

}  // namespace
}  // namespace warpsmith
