// Replies, edits, timings and the retrieval of skills.
#include "agents/explore/reply.h"
#include "agents/explore/run.h"
#include "agents/skills/library.h"
#include "benchmarks/lineage.h"
#include "verify/devices/testing.h"
#include "verify/judge/timing.h"

namespace warpsmith::explore {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const std::string kBody = "__global__ void k() {}\n";
const std::string kLaunch = "// launch: k<<<1, 1>>>()\n";

TEST(Reply, TheLastWholeCandidateCounts) {
  const Reply reply =
      read_reply("<think>```\n" + kLaunch + "__global__ void draft() {}\n```</think>**Change:** wider\r\n" +
                 "```c++\n" + kLaunch + "__global__ void old() {}\n```\nSkill: `Wider loads`\n```\r\n" + kLaunch +
                 kBody + "```\nThe key line:\n```cuda\n__global__ void k();\n```\n```sh\nnvcc k.cu\n```");
  EXPECT_EQ(reply.form, "cuda");
  EXPECT_EQ(reply.text, kLaunch + kBody);
  EXPECT_EQ(reply.note, "wider");
  EXPECT_EQ(reply.skill, "wider-loads");
  EXPECT_EQ(read_reply("```\n" + kBody + "```\nand\n```\n" + kLaunch + "```").text, kBody + kLaunch);
  EXPECT_EQ(read_reply(kLaunch + kBody).text, kLaunch + kBody);
  EXPECT_EQ(read_reply("1. So:\n   ```\n   class ModelNew:\n       code = '__global__'\n   ```").text,
            "class ModelNew:\n    code = '__global__'\n");
  EXPECT_EQ(read_reply("```\n.version 8.0\n.entry k() {}\n```").form, "ptx");
}

TEST(Reply, SaysWhyItHoldsNoCandidate) {
  EXPECT_THAT(read_reply(" \n").failure, HasSubstr("empty"));
  EXPECT_THAT(read_reply("Mark it __global__ and launch it.").failure, HasSubstr("no kernel"));
  EXPECT_THAT(read_reply("```cuda\n" + kLaunch + kBody).failure, HasSubstr("cut off"));
  EXPECT_THAT(read_reply("<think>```\n" + kLaunch + kBody + "```").failure, HasSubstr("cut off"));
}

TEST(Reply, AnEditMustMatchOnePlace) {
  const auto edit = [](const std::string& from, const std::string& to) {
    return "<<<<<<< SEARCH\n" + from + "=======\n" + to + ">>>>>>> REPLACE\n";
  };
  EXPECT_EQ(apply_edits("a = 1\naa = 1\nb = f(2)", edit("a = 1\n", "") + edit("f(2)\n", "g(3)\n")),
            "aa = 1\nb = g(3)\n");
  EXPECT_THAT(error_of([&] { apply_edits("a\na\n", edit("a\n", "b\n")); }), HasSubstr("more than once"));
  EXPECT_THAT(error_of([&] { apply_edits("a\n", edit("c\n", "b\n")); }), HasSubstr("not in the code: c"));
  EXPECT_THAT(error_of([&] { apply_edits("a\n", "<<<<<<< SEARCH\na\n"); }), HasSubstr("does not end"));
}

TEST(Timing, GivesTheSpeedupOverTheRootAndATieIsNoGain) {
  Timing timing{.microseconds = {50, 49, 51}, .joules = 0.02};
  timing.baselines = {{"root", {100, 99, 101}, {2, 1.9, 2.1}, Standing::Faster}};
  Result result;
  read_timing(to_json_text(timing), result);
  EXPECT_EQ(result.microseconds, 50);
  EXPECT_EQ(result.joules, 0.02);
  EXPECT_EQ(result.speedup, 2);
  EXPECT_TRUE(result.faster);
  timing.baselines[0].standing = Standing::Tie;
  read_timing(to_json_text(timing), result);
  EXPECT_FALSE(result.faster);
}

std::vector<std::string> names_of(const std::vector<skills::Skill>& found) {
  std::vector<std::string> names;
  for (const skills::Skill& skill : found) names.push_back(skill.name);
  return names;
}

TEST(Skills, AreFoundByTheirWordsTheirConditionsAndWhatCameBefore) {
  std::vector<skills::Trial> trials;
  for (const char* problem : {"a", "b", "c"}) {
    trials.push_back({"wider-loads", "", problem, "card", {{"vector_bytes", 4}}, 1.5});
    trials.push_back({"use-tensor-cores", "", problem, "card", {{"products", 1}}, 8});
    trials.push_back({"larger-blocks", "wider-loads", problem, "card", {}, 1.3});
    trials.push_back({"larger-blocks", "one-launch", problem, "card", {}, 1});
    trials.push_back({"more-blocks", "wider-loads", problem, "card", {}, 1});
    trials.push_back({"more-blocks", "one-launch", problem, "card", {}, 1.3});
    trials.push_back({"smaller-blocks", "", problem, "card", {}, problem[0] == 'c' ? 0.5 : 1.1});
  }
  const skills::Library library(trials);
  const auto first = [&](const skills::Query& query) { return library.find(query).at(0).name; };
  EXPECT_EQ(first({"narrow loads of 2 bytes"}), "wider-loads");
  EXPECT_NE(first({"narrow loads of 2 bytes", {{"vector_bytes", 16}}}), "wider-loads");
  EXPECT_EQ(first({"a matrix product"}), "use-tensor-cores");
  EXPECT_NE(first({"a matrix product", {{"products", 0}}}), "use-tensor-cores");
  EXPECT_EQ(first({"waves", {}, "wider-loads"}), "larger-blocks");
  EXPECT_EQ(first({"waves", {}, "one-launch"}), "more-blocks");
  EXPECT_THAT(names_of(library.skills()), testing::Not(testing::Contains("smaller-blocks")));
  EXPECT_THAT(names_of(library.find({.text = "\" NEAR( * -- \xff wgmma", .must_match = true})),
              ElementsAre("use-tensor-cores"));
}

TEST(Skills, ComeFromUndoingTheBestPlanStepByStep) {
  const auto plan = [](double vector_bytes, double cluster) {
    skills::Facts facts = skills::traits_of(Schedule{}, {});
    facts["vector_bytes"] = vector_bytes;
    facts["cluster"] = cluster;
    return facts;
  };
  const std::vector<skills::Trial> trials =
      skills::lineage_of({plan(4, 1), plan(16, 2), plan(16, 1), plan(4, 2)}, {240, 100, 120, 150});
  ASSERT_EQ(trials.size(), 3);
  EXPECT_EQ(trials[0].skill, "wider-cluster");
  EXPECT_EQ(trials[0].gain, 1.2);
  EXPECT_EQ(trials[0].after, "wider-loads");
  EXPECT_EQ(trials[2].skill, "wider-loads");
  EXPECT_EQ(trials[2].gain, 2);
  EXPECT_EQ(trials[2].facts, plan(4, 1));
}

}  // namespace
}  // namespace warpsmith::explore
