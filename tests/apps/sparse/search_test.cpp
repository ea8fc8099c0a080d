// The profile, the prior and the race, with no kernel run.
#include "apps/sparse/choice.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "apps/sparse/operators.h"
#include "apps/sparse/structures.h"
#include "benchmarks/sparse_fitting.h"
#include "compiler/fuse/fuse.h"

namespace warpsmith::sparse {
namespace {

using testing::ElementsAre;

/// The choices for a matmul with a vector, with what each demands.
std::vector<std::pair<Choice, Demands>> demands_of(const SharedStructure& structure) {
  const std::vector operands = {TensorSpec::contiguous("x", DType::F32, {structure->columns()}),
                                TensorSpec::contiguous("values", DType::F32, {structure->entries()})};
  const Operator op = make_operator("matmul", {structure}, operands);
  const Fusion::Part part = fuse(op.graph).parts.at(0);
  const auto tensor = [&](int input) {
    return static_cast<int>(std::ranges::find(part.tensors, input) - part.tensors.begin());
  };
  const Form form = strategy::ragged::form_of(part.region).value();
  const Job job{*structure, form, {tensor(op.matrices[0].indices[0])}, tensor(op.matrices[0].values)};
  const Target target{.multiprocessors = 1, .l2_bytes = 1 << 16, .bytes_per_second = 3e10};
  const DemandCounter count(job, target);
  std::vector<std::pair<Choice, Demands>> all;
  for (const Choice& choice : choices_for(job, target)) all.emplace_back(choice, count(choice));
  return all;
}

Ranked ranked_for(const SharedStructure& structure) {
  Ranked ranked;
  for (const auto& [choice, demands] : demands_of(structure))
    ranked.emplace_back(choice, predicted_microseconds(demands));
  std::ranges::stable_sort(ranked, {}, &Ranked::value_type::second);
  return ranked;
}

TEST(Profile, FindsRowsBandsAndBlocks) {
  const SharedStructure small = structure_of({{0, 3}, {}, {1, 1, 2}}, 4);
  const Profile& profile = small->profile();
  EXPECT_THAT((std::array{profile.shortest, profile.longest, profile.empty_rows, profile.bandwidth}),
              ElementsAre(0, 3, 1, 3));
  EXPECT_THAT(profile.diagonals, ElementsAre(-1, 0, 3));
  EXPECT_FALSE(profile.canonical);
  EXPECT_NE(profile.digest, structure_of({{0}, {3}, {1, 1, 2}}, 4)->profile().digest);

  const SharedStructure blocks = blocked(300, 0);
  EXPECT_TRUE(blocks->profile().diagonals.empty());
  EXPECT_EQ(std::ranges::find(blocks->profile().blockings, 3, &Profile::Blocking::columns)->fill, 1);
  // Half of the entries are drawn from the first hundredth of the columns.
  EXPECT_NEAR(skewed(40000, 10000, {})->profile().hot_share(128), 0.5, 0.05);
}

TEST(Prior, PutsTheStorageThatSuitsAStructureFirst) {
  EXPECT_EQ(ranked_for(banded(40000, {-200, -1, 0, 1, 200}))[0].first.format.kind, Format::Kind::Diagonals);
  EXPECT_EQ(ranked_for(blocked(10000, 0))[0].first.format.block_columns, 3);
  EXPECT_NE(ranked_for(skewed(20000, 5000, {50000}))[0].first.format.kind, Format::Kind::InPlace);
}

TEST(Prior, LearnsFromSomeMatricesWhatHoldsForAnother) {
  // A made-up GPU on which streaming, runs and waits cost more than the counts say.
  Weights truth = {};
  truth[5] = 0.8;
  truth[Demands::kLoads + 1 + 7] = 0.3;
  truth[Demands::kLoads + 1 + 10] = -0.3;
  std::vector<Record> records;
  for (const SharedStructure& structure :
       {banded(9000, {-9, 0, 1, 2, 70}), blocked(3000, 10), skewed(9000, 900, {400}), skewed(20000, 90000, {})}) {
    Record& record = records.emplace_back();
    const auto all = demands_of(structure);
    for (size_t n = 0; n < all.size(); n += all.size() / 40 | 1)
      record.microseconds.emplace_back(all[n].second, predicted_microseconds(all[n].second, truth));
  }
  const Weights fitted = fit_weights(std::span(records).first(3));
  EXPECT_GT(loss_of_first(records[3], {}, 1), 1.1);
  EXPECT_LT(loss_of_first(records[3], fitted, 1), 1.02);
}

TEST(Search, TheGpuOverrulesThePriorOnFamilyAndDetail) {
  const Ranked ranked = ranked_for(skewed(20000, 5000, {300}));
  const Choice& first = ranked[0].first;
  size_t timed = 0;
  const auto time = [&](std::span<const Choice> choices) {
    std::vector<double> times;
    for (const auto& [format, mapping] : choices)
      times.push_back((format.kind == Format::Kind::Slices ? 10 : 20) + (format.window == first.format.window ? 5 : 0) +
                      (mapping.streams ? 1 : 0));
    timed += choices.size();
    return times;
  };
  const Choice winner = fastest_choice(ranked, 16, 0, time).value();
  EXPECT_LE(timed, 17);
  EXPECT_THAT(time({&winner, 1}), ElementsAre(10));
  EXPECT_FALSE(fastest_choice(
      ranked, 16, 0, [](std::span<const Choice> choices) { return std::vector<double>(choices.size(), INFINITY); }));
}

}  // namespace
}  // namespace warpsmith::sparse
