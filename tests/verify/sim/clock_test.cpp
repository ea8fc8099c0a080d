#include "verify/sim/hazard/clock.h"

#include <gtest/gtest.h>

#include <random>

namespace warpsmith::sim {
namespace {

TEST(History, AgreesWithOneTimeForEveryLane) {
  constexpr int kClusters = 3, kAgents = 3, kHolders = 6;
  using Plain = std::array<uint32_t, kClusters * kAgents * kLanes>;
  std::mt19937 random(11);
  std::array<History, kHolders> histories;
  std::array<Plain, kHolders> plain = {};
  for (uint32_t step = 0; step < 3000; ++step) {
    uint32_t to = random() % kHolders;
    uint32_t from = random() % kHolders;
    uint32_t cluster = to % kClusters;
    auto recent = [&] { return static_cast<uint32_t>(1 + step / 20 + random() % 6); };
    if (step % 3 != 0) {
      Stamp stamp{static_cast<Agent>(random() % kAgents), step % 11 == 0 ? kAllLanes : static_cast<Mask>(random()),
                  recent()};
      histories[to] = histories[to].with(stamp);
      for (int lane : LanesOf{stamp.lanes}) {
        uint32_t& time = plain[to][(cluster * kAgents + stamp.agent) * kLanes + lane];
        time = std::max(time, stamp.time);
      }
    } else {
      histories[to] = histories[to].with(
          from % kClusters == cluster ? histories[from] : histories[from].exported(from % kClusters).imported(cluster));
      for (size_t i = 0; i < plain[to].size(); ++i) plain[to][i] = std::max(plain[to][i], plain[from][i]);
    }
    for (uint32_t agent = 0; agent < kClusters * kAgents; ++agent) {
      Stamp asked{static_cast<Agent>(agent % kAgents), kAllLanes, recent()};
      Mask expected = 0;
      for (int lane = 0; lane < kLanes; ++lane)
        expected |= plain[to][agent * kLanes + lane] >= asked.time ? lane_bit(lane) : 0;
      ASSERT_EQ(
          agent / kAgents == cluster ? histories[to].reached(asked) : histories[to].reached_in(agent / kAgents, asked),
          expected)
          << step;
    }
  }
}

}  // namespace
}  // namespace warpsmith::sim
