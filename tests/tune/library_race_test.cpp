#include "tune/library_race.h"

#include <gmock/gmock.h>

#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

class LibraryRace : public testing::Test {
 protected:
  /// The first call of each contestant is slow, as it is when it compiles.
  std::optional<std::string> race(const std::string& call, double ours, double library, int64_t result_bytes = 0,
                                  double untuned = 1) {
    const auto timer = [this](double microseconds) {
      return [this, microseconds, first = true](int calls) mutable {
        long_calls += microseconds > 1e4 ? calls : 0;
        return std::exchange(first, false) ? 1e6 : microseconds * calls;
      };
    };
    double made = 0;
    return race_library(
        {{call, result_bytes}}, Target{},
        {[&](const std::vector<size_t>& /*calls*/, bool tuned) { made = tuned ? ours : ours * untuned; },
         [&](size_t /*call*/) { return std::pair<CallTimer, CallTimer>(timer(made), timer(library)); }})[0];
  }

  const FreshCache cache;
  int long_calls = 0;
};

TEST_F(LibraryRace, TheLibraryMustWinByMoreThanNoiseAndFusion) {
  EXPECT_EQ(race("clear", 300, 100), "PyTorch's library takes 100 us and warpsmith 300 us");
  EXPECT_EQ(race("ours", 80, 100), std::nullopt);
  EXPECT_EQ(race("noise", 103, 100), std::nullopt);
  EXPECT_EQ(race("fusion", 150, 100, 100'000'000), std::nullopt);
}

TEST_F(LibraryRace, TuningComesOnlyAfterTheFirstPickLoses) {
  EXPECT_EQ(race("rescued", 90, 100, 0, 2), std::nullopt);
  EXPECT_EQ(race("lost", 200, 100, 0, 2), "PyTorch's library takes 100 us and warpsmith 200 us");
  EXPECT_EQ(race("never tuned", 200, 100, 0, 0.4), std::nullopt);
}

TEST_F(LibraryRace, AllFirstPicksAreMadeTogetherAndThenAllThatLost) {
  using Made = std::pair<std::vector<size_t>, bool>;
  std::vector<Made> made;
  const auto timer = [](double microseconds) -> CallTimer { return [=](int calls) { return microseconds * calls; }; };
  const LibraryContest contest = {
      [&](const std::vector<size_t>& calls, bool tuned) { made.emplace_back(calls, tuned); },
      [&](size_t call) { return std::pair(timer(call == 1 ? 50 : 200), timer(100)); }};
  race("known", 50, 100);
  const auto reasons = race_library({{"a"}, {"b"}, {"known"}, {"c"}}, Target{}, contest);
  EXPECT_THAT(made, testing::ElementsAre(Made({0, 1, 3}, false), Made({0, 3}, true)));
  EXPECT_TRUE(reasons[0] && !reasons[1] && !reasons[2] && reasons[3]);
}

TEST_F(LibraryRace, ALongLoserIsTimedBrieflyAndTheAnswerIsKept) {
  EXPECT_TRUE(race("long", 50'000, 200));
  EXPECT_EQ(long_calls, 6);
  EXPECT_TRUE(race("long", 1, 200));
  EXPECT_EQ(long_calls, 6);
}

}  // namespace
}  // namespace warpsmith
