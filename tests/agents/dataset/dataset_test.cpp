#include "agents/dataset/dataset.h"

#include <gmock/gmock.h>

#include <random>

#include "bench/suite/diff.h"
#include "bench/suite/records.h"

namespace warpsmith::testing {
namespace {

Record with_code(Record record, const std::string& code, const std::string& problem = "def f(x): return x") {
  record.text = code;
  record.problem_text = problem;
  return record;
}

/// Like "repairs right < wrong", sorted.
std::vector<std::string> rows_of(const std::vector<Record>& records) {
  std::vector<std::string> rows;
  for (const DatasetRow& row : dataset_rows(records, {})) {
    rows.push_back(std::string(name_of(row.kind)) + " " + row.good->candidate +
                   (row.bad ? (row.descends ? " << " : " < ") + row.bad->candidate : ""));
  }
  std::ranges::sort(rows);
  return rows;
}

TEST(Dataset, PairsFailuresWithTheirNearestRepairAndSlowKernelsWithTheFastest) {
  Record elsewhere = with_code(timed("p", "other_card", 5, 40), "q\nr\ns");
  elsewhere.device = "H200";
  EXPECT_THAT(
      rows_of({with_code(timed("p", "fast", 10, 40), "a\nb\nc"),
               with_code(timed("p", "twin", 10, 40), "a \n\n  b\nc\n"),
               with_code(timed("p", "close", 10.3, 40), "l\nm\nn"), with_code(timed("p", "slow", 20, 40), "x\ny\nz"),
               elsewhere, with_code(rejected("p", "slip"), "x\ny\nZ"), with_code(rejected("p", "junk"), "1\n2\n3")}),
      ::testing::ElementsAre("kernels close", "kernels fast", "kernels other_card", "kernels slow",
                             "preferences fast < slow", "repairs slow < slip"));
}

TEST(Dataset, ASearchsOwnRepairsAreKept) {
  Record fixed = with_code(timed("p", "fixed", 10, 40), "all new");
  fixed.parent = "broken";
  EXPECT_THAT(rows_of({with_code(rejected("p", "broken"), "old"), fixed}),
              ::testing::ElementsAre("kernels fixed", "repairs fixed << broken"));
}

TEST(Dataset, OnlyKernelsBeyondDoubtAreVerified) {
  Record quick = with_code(timed("p", "quick", 10, 40), "a");
  quick.verdict->level = "quick";
  Record unproven = with_code(timed("p", "unproven", 10, 40), "b");
  unproven.verdict->gates[2] = {"own_work", GateResult::Status::NotRun, "it needs a GPU"};
  unproven.verdict->own_share.reset();
  EXPECT_THAT(
      rows_of({quick, unproven, with_code(timed("p", "lucky", 10, 40), "c"), with_code(rejected("p", "caught"), "c")}),
      ::testing::IsEmpty());
}

TEST(Dataset, TheShapesOfOneOperatorShareASplit) {
  int in_test = 0;
  for (int n = 0; n < 200; ++n) {
    const std::string body = "def op" + std::to_string(n) + "(): return ";
    const std::vector<Record> records = {with_code(timed("a", "c", 1, 1), "k", body + "rand([8, 1e3], 'a.bin')"),
                                         with_code(timed("b", "c", 1, 1), "k", body + "rand([64], 'b') # it's big")};
    const std::vector<DatasetRow> rows = dataset_rows(records, {.test_share = 0.25});
    ASSERT_EQ(rows.size(), 2U);
    EXPECT_EQ(rows[0].test, rows[1].test);
    in_test += rows[0].test;
  }
  EXPECT_NEAR(in_test, 50, 20);
}

TEST(Diff, GivesBothTextsBackAndKeepsWhatTheyShare) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::array<std::string, 2> texts;
    for (std::string& text : texts) {
      for (unsigned line = random() % 8; line > 0; --line) text += std::string(random() % 3, 'a') + "\n";
    }
    std::array<std::string, 2> rebuilt;
    for (const DiffLine& line : diff_lines(texts[0], texts[1])) {
      if (line.mark != '+') rebuilt[0].append(line.text) += '\n';
      if (line.mark != '-') rebuilt[1].append(line.text) += '\n';
    }
    EXPECT_EQ(rebuilt, texts);
  }
  EXPECT_DOUBLE_EQ(similarity("a\nb\nc\nd", "b\nx\nc\ny"), 0.5);
}

}  // namespace
}  // namespace warpsmith::testing
