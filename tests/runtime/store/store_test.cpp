#include "runtime/store/store.h"

#include <fstream>
#include <thread>

#include "runtime/store/database.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

TEST(Store, KeepsTextAsText) {
  const TemporaryFolder folder;
  const std::string path = store_path(folder.path + "/new");
  const std::string hostile("'); DROP TABLE runs; --\0x", 25);
  const Store::Id id = Store(path).add(
      {"optimize", hostile, "key", "H100"},
      {{.name = "fast but wrong", .microseconds = 1, .outcome = "rejected"},
       {.name = "slow", .microseconds = 9, .outcome = "accepted"},
       {.name = "best", .text = hostile, .microseconds = 5, .estimate = 4, .outcome = "accepted", .verdict = "{}"},
       {.name = "broken", .failure = "it does not compile"}});
  const Store store(path);
  EXPECT_EQ(store.runs().at(0).problem, hostile);
  EXPECT_THAT(store.runs().at(0).started, testing::MatchesRegex("20..-..-..T..:..:..Z"));
  EXPECT_EQ(store.candidates(id).at(3).microseconds, std::nullopt);
  EXPECT_EQ(store.candidates(id).at(3).failure, "it does not compile");
  const Store::Candidate best = store.candidates(id).at(2);
  EXPECT_EQ(best.text, hostile);
  EXPECT_EQ(best.estimate, 4);
  EXPECT_EQ(best.verdict, "{}");
}

TEST(Store, KeepsOneTreeForASearchThatGoesOn) {
  const TemporaryFolder folder;
  Store store(store_path(folder.path));
  const Store::Run run = {.command = "search", .device = "sim", .key = "abc"};
  const Store::Id id = store.add(run, {{.action = "root"}});
  EXPECT_EQ(store.add(run, {{.action = "root"}, {.parent = 0, .action = "improve", .tokens = 7, .speedup = 1.5}}), id);
  EXPECT_EQ(store.runs().size(), 1);
  const std::vector<Store::Candidate> nodes = store.candidates(id);
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[0].parent, std::nullopt);
  EXPECT_EQ(nodes[1].parent, 0);
  EXPECT_EQ(nodes[1].tokens, 7);
  EXPECT_EQ(nodes[1].speedup, 1.5);
}

TEST(Store, TakesWritersThatStartTogether) {
  const TemporaryFolder folder;
  {
    std::vector<std::jthread> writers;
    for (int i = 0; i < 4; ++i) {
      writers.emplace_back([&] {
        Store store(store_path(folder.path));
        for (int run = 0; run < 10; ++run) store.add({}, {{}});
      });
    }
  }
  EXPECT_EQ(Store(store_path(folder.path)).runs().size(), 40);
}

TEST(Store, StoresAllOfARunOrNone) {
  const TemporaryFolder folder;
  Store store(store_path(folder.path));
  Database(store_path(folder.path))
      .script("CREATE TRIGGER full BEFORE INSERT ON timings BEGIN SELECT RAISE(FAIL, 'no room'); END");
  EXPECT_THAT(error_of<Undecided>([&] { store.add({}, {{.microseconds = 1}}); }), HasSubstr("no room"));
  EXPECT_TRUE(store.runs().empty());
}

TEST(Store, LeavesAloneAFileThatItCannotRead) {
  const TemporaryFolder folder;
  const std::string path = store_path(folder.path);
  Database(path).script("PRAGMA user_version = 99");
  EXPECT_THAT(error_of<Undecided>([&] { Store(path).runs(); }), HasSubstr("has version 99"));
  std::ofstream(path) << std::string(200, 'x');
  EXPECT_THAT(error_of<Undecided>([&] { Store(path).runs(); }), HasSubstr("not a database; move it away"));
  EXPECT_EQ(std::filesystem::file_size(path), 200);
}

}  // namespace
}  // namespace warpsmith
