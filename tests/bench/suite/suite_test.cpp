#include <gmock/gmock.h>
#include <sys/resource.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "bench/suite/metrics.h"
#include "bench/suite/records.h"
#include "bench/suite/results.h"
#include "bench/suite/turn.h"

namespace warpsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::ThrowsMessage;

std::string fresh_path() {
  std::string path = ::testing::TempDir() + "warpsmith-" + std::to_string(getpid()) + "-" +
                     ::testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::remove_all(path);
  return path;
}

std::string line(const std::string& problem, const std::string& outcome, const std::string& candidate = "c") {
  return R"({"version": 1, "problem": ")" + problem + R"(", "candidate": ")" + candidate +
         R"(", "key": "k", "outcome": ")" + outcome + "\"}";
}

TEST(Metrics, FailuresStayInEveryDenominator) {
  std::vector<Record> records = {timed("a", "1", 10, 40, 20), timed("b", "1", 40, 20), timed("c", "1", 20, 20.1),
                                 rejected("d", "1", 1),
                                 Record{.problem = "e", .outcome = Record::Outcome::Missing, .baselines = {"eager"}}};
  records[0].weight = 4;
  records[3].baselines.emplace_back("compile");
  const Metrics all = summarize(records).all;
  EXPECT_EQ(all.problems, 5);
  EXPECT_EQ(all.samples, 4);
  EXPECT_EQ(all.correct, 3);
  EXPECT_EQ(all.loosely_correct, 4);
  EXPECT_EQ(all.only_loosely_correct, 1);
  EXPECT_DOUBLE_EQ(*all.roofline_share, (4 * 1 + 0.25 + 0.5) / 8);

  ASSERT_EQ(all.against.size(), 3U);
  const Metrics::Against& eager = all.against[0];
  EXPECT_EQ(std::tuple(eager.problems, eager.faster, eager.tied, eager.slower), std::tuple(5, 1, 1, 1));
  EXPECT_THAT(eager.fast_p, ElementsAre(Pair(0.5, 0.4), Pair(1, 0.4), Pair(1.5, 0.2), Pair(2, 0.2)));
  EXPECT_NEAR(*eager.geometric_mean, std::cbrt(4 * 0.5 * 1.005), 1e-9);
  EXPECT_NEAR(eager.geometric_mean_with_fallback, std::pow(4 * 1.005, 0.2), 1e-9);
  const Metrics::Against& fastest = all.against[2];
  EXPECT_EQ(fastest.problems, 2);
  EXPECT_DOUBLE_EQ(*fastest.geometric_mean, 2);
  EXPECT_DOUBLE_EQ(fastest.geometric_mean_with_fallback, std::sqrt(2));
}

TEST(Metrics, SamplesGivePassRatesAndTheFastestCounts) {
  std::vector<Record> records = {rejected("a", "1"), timed("a", "2", 20, 40), timed("a", "3", 10, 40),
                                 rejected("a", "4"), rejected("b", "1")};
  for (Record& record : records) record.tokens = 100;
  const Metrics all = summarize(records).all;
  EXPECT_THAT(all.pass_at_k, ElementsAre(Pair(1, 0.25), Pair(2, ::testing::DoubleEq(5.0 / 12)), Pair(4, 0.5)));
  EXPECT_DOUBLE_EQ(*all.against[0].geometric_mean, 4);
  EXPECT_EQ(all.tokens_per_success, 400) << "the solution 1 serves both problems, and was written once";
}

TEST(Metrics, PassAtKIsTheShareOfSubsetsWithASuccess) {
  constexpr int kSamples = 7;
  for (int correct = 0; correct <= kSamples; ++correct) {
    std::array<int, kSamples + 1> subsets = {};
    std::array<int, kSamples + 1> lucky = {};
    for (unsigned subset = 1; subset < 1U << kSamples; ++subset) {
      ++subsets[std::popcount(subset)];
      lucky[std::popcount(subset)] += subset % (1U << correct) != 0;
    }
    for (int k = 1; k <= kSamples; ++k) EXPECT_NEAR(pass_at(k, kSamples, correct), 1.0 * lucky[k] / subsets[k], 1e-12);
  }
}

TEST(Metrics, DegenerateProblemsAndOwnWorkAreToldApart) {
  Verdict verdict = passing_verdict();
  verdict.degenerate = true;
  verdict.own_share = 0.5;
  const Summary summary =
      summarize({judged("a", "1", verdict),
                 rejected("b", "1", 2, "it launches no kernel of its own: all its work is PyTorch's")});
  EXPECT_THAT(summary.degenerate, ElementsAre("a"));
  EXPECT_EQ(summary.without_degenerate->problems, 1);
  EXPECT_EQ(summary.without_degenerate->correct, 0);
  EXPECT_EQ(summary.all.own_share, 0.25);
}

TEST(Metrics, OnlyAClearGainWins) {
  const auto found = winners(
      {timed("a", "slow", 30, 40), timed("a", "fast", 20, 40), timed("b", "tie", 40, 40.1), rejected("c", "wrong")},
      {"cuda"});
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0].candidate, "fast");
}

TEST(Metrics, ASeededOrderDependsOnlyOnNamesAndSeed) {
  const std::vector<std::string> order = seeded_order({"a", "b", "c", "d", "e", "f"}, 1);
  EXPECT_EQ(seeded_order({"f", "e", "d", "c", "b", "a"}, 1), order);
  EXPECT_NE(seeded_order(order, 2), order);
  EXPECT_THAT(order, ::testing::UnorderedElementsAre("a", "b", "c", "d", "e", "f"));
}

TEST(Results, AKillAtAnyByteLosesNoFinishedLineAndCountsNoneTwice) {
  const std::string path = fresh_path();
  const std::string first = line("a", "rejected") + "\n";
  const std::string whole = first + line("b", "accepted") + "\n";
  for (size_t cut = 0; cut <= whole.size(); cut += cut + 12 < whole.size() && cut > 12 ? 5 : 1) {
    std::ofstream(path) << whole.substr(0, cut);
    {
      Results results(path, Results::Mode::Append);
      EXPECT_EQ(results.records().size(), size_t{cut + 1 >= first.size()} + (cut + 1 >= whole.size())) << cut;
      results.add({line("a", "accepted"), line("b", "accepted")});
    }
    const Results again(path, Results::Mode::Read);
    EXPECT_THAT(again.warnings(), ElementsAre()) << cut;
    EXPECT_EQ(summarize(again.records()).all.outcomes, (std::map<std::string, int>{{"accepted", 2}})) << cut;
  }
}

TEST(Results, ADamagedLineIsNamedAndTheRestAreRead) {
  const std::string path = fresh_path();
  std::ofstream(path) << "\xEF\xBB\xBF" << line("a", "missing", "") << "\r\n\r\n[1]\r\n" << line("a", "accepted");
  const Results results(path, Results::Mode::Read);
  EXPECT_THAT(results.warnings(), ElementsAre(HasSubstr(":3: this is no result")));
  ASSERT_EQ(results.records().size(), 1U);
  EXPECT_TRUE(results.records()[0].accepted());
}

TEST(Results, OtherFilesLaterVersionsAndSecondWritersAreRefused) {
  const std::string path = fresh_path();
  const auto open = [&] { Results(path, Results::Mode::Append); };
  std::ofstream(path) << "my thesis";
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("is no file of results")));
  EXPECT_EQ(std::filesystem::file_size(path), 9U);
  std::ofstream(path) << R"({"version": 1, "outcome": "accepted", "gates": []})";
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("is no file of results")));
  std::ofstream(path) << R"({"version": 2})";
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("has version 2")));
  std::filesystem::remove(path);
  const Results first(path, Results::Mode::Append);
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("another run")));
}

TEST(Results, AFullDiskLeavesTheFileAsItWas) {
  const std::string path = fresh_path();
  Results results(path, Results::Mode::Append);
  results.add({line("a", "accepted")});
  const auto size = std::filesystem::file_size(path);
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {size + 10, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THROW(results.add({line("b", "accepted")}), Undecided);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_EQ(std::filesystem::file_size(path), size);
  EXPECT_EQ(results.find("b", "c"), nullptr);
}

TEST(GpuTurn, SharesRunTogetherAndNeverExceedTheWhole) {
  const std::string folder = fresh_path();
  { const std::array<GpuTurn, 3> together = {GpuTurn(folder, 0.25), GpuTurn(folder, 0.25), GpuTurn(folder, 0.5)}; }
  std::atomic<int> quarters = 0;
  std::vector<std::jthread> threads;
  for (const int wanted : {4, 1, 1, 4, 2, 1, 3}) {
    threads.emplace_back([&, wanted] {
      for (int round = 0; round < 5; ++round) {
        const GpuTurn turn(folder, wanted / 4.0);
        EXPECT_LE(quarters += wanted, 4);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        quarters -= wanted;
      }
    });
  }
}

}  // namespace
}  // namespace warpsmith::testing
