#include "tune/race.h"

#include <gtest/gtest.h>

#include "tune/graphs.h"
#include "tune/race_inputs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// What a race draws for `key`, when `indexing` makes `row` of it, for a table of 100 rows.
std::optional<std::pair<double, double>> drawn(const std::string& indexing) {
  const Planning planning = planning_of("key = input \"key\" i32[64]\ntable = input \"table\" f32[100]\n" + indexing +
                                        "y = gather (row: 100) table[k0]\n" + kOutputY);
  const std::optional<std::vector<InputRule>> rules = rules_for(planning.region(planning.tasks.back()));
  if (!rules) return std::nullopt;
  const InputRule::Range range =
      std::ranges::find_if(*rules, [](auto& rule) { return rule.range.has_value(); })->range.value();
  return std::pair(range.low, range.high);
}

std::string with(const std::string& name, const std::string& op, const std::string& operand, int64_t number) {
  return fmt::format("for_{0} = constant i32 {3}\n{0} = {1}({2}, for_{0})\n", name, op, operand, number);
}

TEST(RaceInputs, CoverTheTable) {
  EXPECT_EQ(drawn(with("row", "add", "key", 10)), std::pair(0.0, 89.0));
  EXPECT_EQ(drawn(with("row", "floor_div", "key", 8)), std::pair(0.0, 799.0));
}

TEST(RaceInputs, CoverTheFieldsOfASortedKey) {
  const std::string wrapped = with("is_negative", "less", "place", 0) + with("from_end", "add", "place", 100) +
                              "row = where(is_negative, from_end, place)\n";
  EXPECT_EQ(drawn(with("bits", "bit_and", "key", 255) + with("place", "floor_div", "bits", 4) + wrapped),
            std::pair(0.0, 399.0));
  EXPECT_EQ(drawn(with("bits", "shift_right", "key", 26) + with("row", "add", "bits", 32)),
            std::pair(-2147483648.0, 2147483647.0));
}

TEST(RaceInputs, AreNotDrawnForAnIndexThatMayLeaveItsTable) {
  EXPECT_EQ(drawn(with("row", "mul", "key", 3)), std::nullopt);
  EXPECT_EQ(drawn(with("row", "bit_and", "key", 255)), std::nullopt);
}

/// Of the first plan and one like it with a far higher estimate, which take these times.
std::optional<size_t> winner(const std::string& text, std::optional<double> first, std::optional<double> second) {
  const Planning planning = planning_of(text + kOutputY);
  std::vector<Plan> plans(2, planning.tasks[0].plans[0]);
  plans[1].estimate *= 1.4;
  const Measurement times[] = {{.microseconds = first}, {.microseconds = second}};
  return winner_of(planning.region(planning.tasks[0]), plans, times, {});
}

TEST(Winners, OfALongGemmAreThriftyIfTheyNearlyTie) {
  const std::string large = linear_text("bf16", 4096, 4096, 4096);
  EXPECT_EQ(winner(large, 206, 200), 0);
  EXPECT_EQ(winner(large, 215, 200), 1);
  EXPECT_EQ(winner(large, std::nullopt, 200), 1);
  EXPECT_EQ(winner(large, std::nullopt, std::nullopt), std::nullopt);
}

TEST(Winners, OfShortOrMemoryBoundWorkAreTheFastest) {
  EXPECT_EQ(winner(linear_text("bf16", 512, 512, 512), 5.1, 5), 1);
  EXPECT_EQ(winner(linear_text("bf16", 16, 32768, 4096), 91, 90), 1);
}

}  // namespace
}  // namespace warpsmith
