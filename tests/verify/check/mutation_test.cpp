#include <gtest/gtest.h>

#include <algorithm>

#include "verify/check/mutants.h"

namespace warpsmith {
namespace {

TEST(Mutation, EveryUnsafeMutantIsCaughtAndNoSafeOne) {
  const std::vector<Mutant> mutants = all_mutants();
  const std::vector<CheckReport> reports = check_mutants(mutants);
  EXPECT_GE(std::ranges::count(mutants, 0, &Mutant::line), 10);
  for (size_t i = 0; i < mutants.size(); ++i) {
    EXPECT_EQ(reports[i].outcome(), mutants[i].safe() ? "clean" : "hazards") << mutants[i].name() << "\n"
                                                                             << to_text(reports[i]);
  }
}

}  // namespace
}  // namespace warpsmith
