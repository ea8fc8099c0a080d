#include <gmock/gmock.h>

#include <cmath>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/passes.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;
using testing::Not;

Schedule planned(const std::string& text) {
  return plan_graph(parse_graph("warpsmith graph 1\n" + text), {}).schedule();
}

std::string two_inputs(const std::string& type) {
  return fmt::format("a = input \"a\" {0}[8, 64]\nb = input \"b\" {0}[8, 64]\n", type);
}

TEST(Rounding, AValueWithOneUseIsLeftAlone) {
  const std::string text =
      to_text(planned(two_inputs("bf16") + "p = mul(a, b)\ns = add(p, b)\ny = exp(s)\n" + kOutputY));
  EXPECT_THAT(text, Not(HasSubstr("round_to")));
  EXPECT_THAT(text, Not(HasSubstr("pinned")));
}

TEST(Rounding, AnOutputIsRoundedOnlyForItsOtherUses) {
  const std::string stored = two_inputs("bf16") + "p = mul(a, b)\noutput \"p\" p\n";
  EXPECT_THAT(to_text(planned(stored)), Not(HasSubstr("round_to")));
  EXPECT_THAT(to_text(planned(stored + "y = exp(p)\n" + kOutputY)), HasSubstr("round_to"));
}

TEST(Rounding, AProductWithTwoUsesIsInNoFma) {
  const Schedule schedule = planned(two_inputs("f32") + "p = mul(a, b)\ns = add(p, b)\ny = sub(s, p)\n" + kOutputY);
  EXPECT_EQ(to_text(parse_schedule(to_text(schedule))), to_text(schedule));
  EXPECT_THAT(generate(schedule, {}).sources.at(0).text, HasSubstr("__fmul_rn("));
}

TEST(Rounding, APinnedFunctionFollowsItsOwnTypeAndNotTheKernels) {
  const std::string wide =
      to_text(planned(two_inputs("f32") + "e = exp(a)\np = round_to(e, f32)\ny = round_to(p, bf16)\n" + kOutputY));
  EXPECT_THAT(wide, HasSubstr(") pinned\n"));
  const Schedule narrow =
      planned(two_inputs("bf16") + "e = exp(a)\np = round_to(e, bf16)\ny = cast(p, f32)\n" + kOutputY);
  EXPECT_THAT(to_text(parse_schedule(to_text(narrow))), HasSubstr(") pinned approximate\n"));
  EXPECT_THAT(generate(narrow, {}).sources.at(0).text, HasSubstr("ws::approximate::exp("));
}

TEST(Passes, AreRejectedOnlyForAnErrorThatRepeatsAndThatEagerModeLacks) {
  const auto on_large = [](GradientErrors errors, int times = 100) {
    return judge_passes(
        [&](double deviation, double /*mean*/, uint64_t /*seed*/) {
          return std::vector{deviation > 1 && times-- > 0 ? errors : GradientErrors{1, 0.01, 0.01}};
        },
        true);
  };
  EXPECT_EQ(on_large({1, 0.5, 0.01}), "with large inputs, gradient 0 is off by 50%, and eager mode's by 1.0%");
  EXPECT_THAT(on_large({1, NAN, 0.01}).value_or(""), HasSubstr("not finite"));
  EXPECT_FALSE(on_large({1, 0.5, 0.01}, 2));
  EXPECT_FALSE(on_large({1, 0.5, 0.2}));
  EXPECT_FALSE(on_large({1, INFINITY, 30}));
  EXPECT_FALSE(on_large({0, 1e-4, 0}));
}

TEST(Passes, SayNothingOfAGradientThatIsOnlyTheReferencesNoise) {
  const auto always = [](GradientErrors errors) {
    return judge_passes([&](double /*deviation*/, double /*mean*/, uint64_t /*seed*/) { return std::vector{errors}; },
                        true);
  };
  EXPECT_FALSE(always({1e-16, 1e-7, 1e-16}));
  EXPECT_TRUE(always({1e-16, NAN, 1e-16}));
  EXPECT_TRUE(always({0, 1e-7, 0}));
}

TEST(Passes, TryInputsThatCannotBeDrawnOnce) {
  int runs = 0;
  const auto run = [&](double /*deviation*/, double /*mean*/, uint64_t /*seed*/) {
    return std::vector{GradientErrors{1, ++runs > 1 ? 0.5 : 0, 0}};
  };
  EXPECT_FALSE(judge_passes(run, false));
  EXPECT_EQ(runs, 1);
  EXPECT_THAT(judge_passes(run, false).value_or(""), HasSubstr("with the call's own inputs"));
}

}  // namespace
}  // namespace warpsmith
