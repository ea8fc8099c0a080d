#include "tune/optimize.h"

#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

TEST(Exports, NeedAnAcceptance) {
  Tuned tuned;
  tuned.verdict.gates = {{"values", GateResult::Status::Undecided, "too large"}};
  EXPECT_THAT(error_of<Undecided>([&] { export_of(tuned, {}); }), testing::HasSubstr("too large"));
  tuned.verdict.gates = {{"values", GateResult::Status::Failed, "all wrong"}};
  EXPECT_THAT(error_of<Error>([&] { export_of(tuned, {}); }), testing::HasSubstr("all wrong"));
}

}  // namespace
}  // namespace warpsmith
