#include <fstream>

#include "agents/explore/attribution.h"
#include "agents/explore/policy.h"
#include "agents/explore/scripted.h"
#include "ir/support/text.h"
#include "ir/text.h"
#include "runtime/store/store.h"
#include "verify/judge/verdict.h"

namespace warpsmith::explore {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Status = Completion::Status;

TEST_F(Searching, TheTreeWidensSlowlyAndLeavesDeadEnds) {
  Session session("");
  session.answer({taking(200), taking(80), taking(81), taking(70), taking(75), taking(90)});
  // Node 1 is a dead end. The root, and then node 2, get a child whenever their visits allow one more.
  EXPECT_THAT(session.asked(&Ask::parent), ElementsAre(0, 0, 2, 2, 0, 4));
  EXPECT_EQ(session.loop.conclude(), 4);
}

TEST_F(Searching, StructureComesBeforeTuningAndAStallRestartsWithNoHistory) {
  Session session("");
  session.answer({"Change: a first idea\n" + taking(50)});
  session.search({}, {.evaluations = 13});
  const std::vector<std::string> stages = session.asked(&Ask::stage);
  EXPECT_THAT(std::span(stages).first(5), Each("structure"));
  EXPECT_THAT(std::span(stages).subspan(5, 6), Each("tuning"));
  EXPECT_THAT(session.prompts[10].user, HasSubstr("a first idea"));

  const Ask& restart = session.tree.nodes[12].ask;
  EXPECT_EQ(restart.action, "restart");
  EXPECT_EQ(restart.parent, 0);
  EXPECT_EQ(restart.stage, "structure");
  EXPECT_THAT(session.prompts[11].user, Not(HasSubstr("Earlier attempts")));
  EXPECT_THAT(session.prompts[12].user, HasSubstr("node 12, from node 0"));
  EXPECT_THAT(session.prompts[12].user, Not(HasSubstr("a first idea")));
  EXPECT_EQ(session.tree.best(), 1);
}

TEST_F(Searching, GreedyAlwaysGoesOnFromTheBest) {
  Session session("", {.policy = "greedy"});
  session.answer({taking(200), taking(80), taking(81), taking(70), taking(75)});
  EXPECT_THAT(session.asked(&Ask::parent), ElementsAre(0, 0, 2, 2, 4));
}

TEST_F(Searching, TheResultIsNeverWorseThanTheRoot) {
  Session session("");
  session.answer({taking(150), taking(99), kernel("fails: takes 1")});
  EXPECT_EQ(session.loop.conclude(), 0);
  session.answer({kernel("takes 20, and fails when it is judged again"), taking(60)});
  EXPECT_EQ(session.tree.best(), 4);
  EXPECT_EQ(session.loop.conclude(), 5);
}

TEST_F(Searching, ANearMissIsRepairedUntilItsFailureRepeatsOrTheRoundsEnd) {
  Session session("");
  session.answer({kernel("fails: 3 are wrong, only in the last 3"), kernel("fails: 5 are wrong, only in the last 5"),
                  kernel("fails: a"), kernel("fails: b"), kernel("fails: c"), kernel("fails: d"), taking(90)});
  EXPECT_THAT(session.asked(&Ask::action),
              ElementsAre("improve", "repair", "improve", "repair", "repair", "repair", "improve"));
  EXPECT_THAT(session.prompts[1].user, HasSubstr("3 are wrong"));
  EXPECT_THAT(session.prompts[1].user, HasSubstr("The tail is wrong"));
}

TEST_F(Searching, AdviceGoesByTheDiagnosisAlone) {
  const auto advice = [](const std::string& gate, const Diagnosis& diagnosis) {
    return join(known_causes({.gate = gate, .reason = "race: deadlock, given as zero", .diagnosis = diagnosis}));
  };
  EXPECT_EQ(advice("values", {Failure::Values}), "");
  EXPECT_THAT(advice("values", {Failure::Values, {}, "offset"}), HasSubstr("Welford"));
  EXPECT_THAT(advice("values", {Failure::Timeout}), HasSubstr("barrier"));
  EXPECT_THAT(advice("determinism", {Failure::Hazard}), HasSubstr("changes between runs"));
  for (int n = 0; n <= static_cast<int>(Symptom::LowPrecision); ++n) {
    const auto symptom = static_cast<Symptom>(n);
    const bool has_none = symptom >= Symptom::OutOfMemory && symptom <= Symptom::Simulated;
    EXPECT_EQ(advice("", {Failure::Values, {symptom}}).empty(), has_none) << name_of(symptom);
  }
}

TEST_F(Searching, AReleasedRunGetsDiagnosesAndTheSameRepairs) {
  const auto with_failure = [&](const std::string& gate, const std::string& reason) {
    std::filesystem::copy_file("tests/stored/run.jsonl", path, std::filesystem::copy_options::overwrite_existing);
    std::ofstream(path, std::ios::app)
        << R"({"event":"ask","node":3,"parent":0,"action":"improve"})" << '\n'
        << R"({"event":"proposal","node":3,"form":"cuda","text":"k"})" << '\n'
        << fmt::format(R"({{"event":"result","node":3,"outcome":"rejected","gate":"{}","reason":"{}"}})", gate, reason)
        << '\n';
    return explore::Run(path).tree();
  };
  const Tree tail = with_failure(
      "shapes", "shapes: with large inputs f32[9]: 1 of the 9 elements of out0 is wrong, only in the last 1");
  EXPECT_EQ(tail.nodes[2].result->diagnosis, Diagnosis{});
  EXPECT_EQ(tail.nodes[3].result->diagnosis, (Diagnosis{Failure::Values, {Symptom::Tail}, "large"}));
  EXPECT_THAT(known_causes(*tail.nodes[3].result), ElementsAre(HasSubstr("The tail"), HasSubstr("exp overflows")));
  EXPECT_TRUE(wants_repair(tail, 3));
  EXPECT_FALSE(wants_repair(with_failure("own_work", "own_work: it launches no kernel of its own"), 3));
  EXPECT_EQ(standing_text(with_failure("compile", R"(k.cu does not compile:\nk.cu(3): error: no\n1 error)"), 3),
            "rejected: k.cu(3): error: no");
}

TEST_F(Searching, BadAnswersCostAnEvaluationAndEqualCodeIsJudgedOnce) {
  Session session("");
  const std::string same = taking(70);
  session.answer({"", "I would use shared memory.", "```cuda\n__global__ void k(", same, same});
  EXPECT_THAT(session.evaluator.judged, ElementsAre(0, 4));
  EXPECT_EQ(session.tree.spent().evaluations, 5);
  EXPECT_THAT(session.prompts[3].user, HasSubstr("cut off"));
  EXPECT_THAT(session.prompts[0].user, HasSubstr("the problem's {{code}}"));
}

TEST_F(Searching, FaultsAreRetriedWithinTheBudget) {
  Session session("");
  session.search({{Status::Busy}, {Status::TimedOut}, {Status::TooLong}, {.text = taking(50), .tokens = 10}});
  EXPECT_EQ(session.tree.best(), 1);
  EXPECT_EQ(session.tree.spent().tokens, 10 + session.prompts[1].estimated_tokens());
  EXPECT_LT(session.prompts[3].estimated_tokens(), session.prompts[2].estimated_tokens() / 2);
  EXPECT_LT(session.allowances[3], session.allowances[2]);

  EXPECT_THAT(session.search(std::vector<Completion>(9, {Status::Busy, "down"}), {.evaluations = 9}),
              HasSubstr("6 calls in a row"));
  EXPECT_THAT(session.search({{Status::Busy, "slow down", 0, 3600}}, {60, 9}), HasSubstr("no room to wait"));
  EXPECT_THAT(session.search(std::vector<Completion>(9, {Status::TooLong}), {.evaluations = 9}),
              HasSubstr("too long for the model"));
  EXPECT_EQ(session.tree.size(), 3);
}

TEST_F(Searching, TokensAreNeverOverspent) {
  Session session("");
  const Model greedy = {"model",
                        [](const Prompt& prompt, int64_t most, double /*seconds*/) {
                          return Completion{.text = taking(100), .tokens = prompt.estimated_tokens() + most};
                        },
                        1000};
  EXPECT_THAT(session.loop.search({.tokens = 10000}, &greedy), HasSubstr("budget of tokens"));
  EXPECT_LE(session.tree.spent().tokens, 10000);
  EXPECT_GT(session.tree.spent().tokens, 9000);
  EXPECT_THAT(session.loop.search({.seconds = 0}, &greedy), HasSubstr("budget of time"));
}

TEST_F(Searching, ARunThatIsKilledAtAnyPointResumesAndPaysForNothingTwice) {
  const std::vector<std::string> replies = {taking(80), kernel("fails: a"), taking(70), "prose", taking(75)};
  Session(path).answer(replies);
  const std::string whole = file_bytes(path);
  const std::string expected = to_text(explore::Run(path).tree());
  for (size_t cut = 20; cut < whole.size(); cut += 97) {
    std::ofstream(path) << whole.substr(0, cut);
    Session resumed(path);
    const auto paid = static_cast<size_t>(resumed.tree.spent().evaluations);
    const auto judged =
        std::ranges::count_if(resumed.tree.nodes, [](const Node& node) { return node.result.has_value(); });
    resumed.answer({replies.begin() + paid, replies.end()});
    EXPECT_EQ(resumed.prompts.size(), replies.size() - paid);
    EXPECT_EQ(resumed.evaluator.judged.size() + judged, 5);
    EXPECT_EQ(to_text(explore::Run(path).tree()), expected) << cut;
  }
}

TEST_F(Searching, AFileThatIsNoRunOrAnotherProblemsIsLeftAlone) {
  for (const char* text :
       {"my notes", "{\"event\":\"run\"}\r{}\r", "{\"event\": \"ask\"}\n", "{\"event\":\"run\",\"version\":99}\n"}) {
    std::ofstream(path) << text;
    EXPECT_THAT(error_of([&] { Session{path}; }), HasSubstr("run.jsonl:1: this is no run"));
    EXPECT_EQ(file_bytes(path), text);
  }
  std::filesystem::remove(path);
  const Session first(path);
  EXPECT_THAT(error_of<Undecided>([&] { Session{path}; }), HasSubstr("another process"));
  EXPECT_THAT(error_of([&] { Session(path, {}, "other"); }), HasSubstr("is a run for problem"));
  std::ofstream(path, std::ios::app) << R"({"event":"ask","node":1,"parent":7})"
                                     << "\n";
  EXPECT_THAT(error_of([&] { explore::Run{path}; }), HasSubstr("run.jsonl:3"));
}

TEST_F(Searching, ABatchIsAskedOnOneMachineAndTimedOnAnother) {
  {
    Session laptop(path);
    laptop.evaluator.name = kSimulator;
    explore::Run beside(path);
    Explorer agent(beside, skills::Library::open());
    EXPECT_THAT(agent.ask(3), ElementsAre(1, 2, 3));
    EXPECT_THAT(agent.ask(2), ElementsAre(1, 2));
    EXPECT_EQ(agent.tell({.text = taking(50), .ask = 2}, true), 2);
    EXPECT_EQ(laptop.explorer.tell({.text = kernel("fails: a")}, true), 1);
    EXPECT_THAT(error_of([&] { agent.tell({.text = taking(1), .ask = 1}, true); }), HasSubstr("answered already"));
    EXPECT_THAT(error_of([&] { agent.tell({.text = "prose"}, true); }), HasSubstr("holds no kernel"));
    laptop.loop.judge_pending();
    EXPECT_EQ(laptop.loop.conclude(), 0);
  }
  Session gpu(path);
  gpu.loop.judge_pending();
  EXPECT_THAT(gpu.evaluator.judged, ElementsAre(0, 2));
  EXPECT_EQ(gpu.loop.conclude(), 2);
  EXPECT_TRUE(gpu.tree.pending(kSimulator).empty());

  record(gpu.tree);
  const Store store(store_path(folder.path));
  const std::vector<Store::Candidate> stored = store.candidates(store.runs().at(0).id);
  ASSERT_EQ(stored.size(), 3);
  EXPECT_THAT(parse_verdict(stored[1].verdict).reason(), HasSubstr("values: fails: a"));
  EXPECT_EQ(stored[2].parent, 0);
  EXPECT_EQ(stored[2].speedup, 2);
}

TEST_F(Searching, ANewSkillIsAdmittedWhenItsGainRepeatsOnASecondProblem) {
  const auto gain_on = [&](const std::string& problem) {
    Session session("", {}, problem);
    session.answer(
        {"Change: count the histogram in shared memory\nSkill: Private Bins\n" + kernel("fails: a"), taking(25)});
    record(session.tree);
    const std::vector<skills::Skill> known = skills::Library::open()->skills();
    return std::pair(session.prompts[0].user, *std::ranges::find(known, "private-bins", &skills::Skill::name));
  };
  EXPECT_FALSE(gain_on("histogram").second.admitted());
  const auto [same_prompt, same] = gain_on("histogram");
  EXPECT_FALSE(same.admitted());
  EXPECT_THAT(same_prompt, Not(HasSubstr("private-bins")));
  const auto [prompt, skill] = gain_on("another histogram");
  EXPECT_THAT(prompt, HasSubstr("private-bins (data reuse; on trial)"));
  EXPECT_TRUE(skill.admitted());
  EXPECT_NEAR(skill.effect, 4, 1e-9);
  EXPECT_THAT(skill.edit, HasSubstr("+ __global__"));
  EXPECT_THAT(skill.risks, HasSubstr("values"));
}

TEST_F(Searching, TheBuiltInProposerTriesEachPlanOnceAndTakesAdvice) {
  const std::string graph =
      "warpsmith graph 1\nx = input \"x\" f32[64, 256]\ny = reduce sum x axes[1]\noutput \"y\" y\n";
  const size_t plans = plan_graph(parse_graph(graph), {}).tasks[0].plans.size();
  for (const char* policy : {"tree", "greedy", "random"}) {
    explore::Run run("", {.graph = graph}, {.policy = policy});
    Explorer explorer(run, skills::Library::open());
    run.set_root({}, 1, explorer.plans()->first_picks());
    const int advised = explorer.tell({.text = "```\nregion 1: plan 3\n```"}, true);
    EXPECT_THAT(explorer.plans()->menu(*run.tree().nodes[advised].proposal, 4), HasSubstr("plan 3, in use"));
    // As a run that was stored before its plans were reworded has it.
    Proposal reworded = *run.tree().nodes[advised].proposal;
    reworded.plans = {"other words"};
    reworded.text.insert(reworded.text.find("note \"") + 6, "other words: ");
    EXPECT_THAT(explorer.plans()->menu(reworded, 4), HasSubstr("plan 3, in use"));
    EXPECT_THAT(error_of([&] { explorer.tell({.text = "region 1: plan 999"}, true); }), HasSubstr("has no plan 999"));
    ScriptedEvaluator evaluator;
    EXPECT_THAT(Loop(explorer, evaluator).search({}, nullptr), HasSubstr("every plan"));
    EXPECT_EQ(evaluator.judged.size(), plans);
    EXPECT_EQ(run.tree().size(), plans);
  }
}

TEST_F(Searching, AttributionSplitsTheGainAmongThePartsThatTheModelUsed) {
  Session session("");
  session.loop.judge_pending();
  add_probes(session.explorer, 0, 2);
  add_probes(session.explorer, 0, 2);
  EXPECT_EQ(attribute(session.tree, 0).waiting, 16);
  // The verdict alone doubles the speed, and with skills it doubles it again.
  const Model model = {"model", [](const Prompt& prompt, int64_t /*most*/, double /*seconds*/) {
                         const bool verdict = prompt.user.find("It is accepted") != std::string::npos;
                         const bool skills = prompt.user.find("# Skills") != std::string::npos;
                         return Completion{.text = taking(verdict && skills ? 25 : verdict ? 50 : 120)};
                       }};
  EXPECT_EQ(session.loop.answer_probes({}, model), "");
  const Attribution found = attribute(session.tree, 0);
  EXPECT_NEAR(found.gain->values[0], 1.5 * std::log(2), 1e-9);
  EXPECT_NEAR(found.gain->values[1], 0, 1e-9);
  EXPECT_NEAR(found.gain->values[2], 0.5 * std::log(2), 1e-9);
  EXPECT_THAT(found.gain->errors, Each(0));
  EXPECT_THAT(found.accepted->means, Each(1));
  // The search itself is as it was.
  EXPECT_EQ(session.tree.spent().evaluations, 0);
  EXPECT_EQ(session.tree.nodes[session.explorer.ask(1)[0]].ask.parent, 0);
}

}  // namespace
}  // namespace warpsmith::explore
