#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "apps/generate/llama.h"
#include "apps/generate/sampler.h"
#include "apps/generate/step_job.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/megakernel/plans.h"
#include "tune/region_verdicts.h"
#include "verify/devices/testing.h"
#include "warpsmith/error.h"

namespace warpsmith::decode {
namespace {

std::vector<double> shares(Sampler sampler) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), -INFINITY, std::log(0.2F), std::log(0.3F)};
  std::vector<double> found(logits.size());
  for (int n = 0; n < kDraws; ++n) found[sampler.draw(logits)] += 1.0 / kDraws;
  return found;
}

auto near_shares(const std::vector<double>& expected) {
  return testing::Pointwise(testing::DoubleNear(0.012), expected);
}

TEST(Sampler, DrawsEachTokenAsOftenAsItsSettingsSay) {
  EXPECT_THAT(shares({0, 0, 1, 1}), near_shares({0, 1, 0, 0, 0}));
  EXPECT_THAT(shares({1, 0, 1, 1}), near_shares({0.1, 0.4, 0, 0.2, 0.3}));
  EXPECT_THAT(shares({0.5, 0, 1, 1}), near_shares({1 / 30., 16 / 30., 0, 4 / 30., 9 / 30.}));
  EXPECT_THAT(shares({1, 2, 1, 1}), near_shares({0, 4 / 7., 0, 0, 3 / 7.}));
  EXPECT_THAT(shares({1, 0, 0.75, 1}), near_shares({0, 4 / 9., 0, 2 / 9., 3 / 9.}));
  EXPECT_THAT(shares({1, 3, 0.75, 1}), near_shares({0, 4 / 7., 0, 0, 3 / 7.}));
}

TEST(Sampler, GivesNoTokenForBrokenLogits) {
  EXPECT_THROW(Sampler(1, 0, 1, 1).draw(std::vector{1.0F, NAN}), Undecided);
  EXPECT_THROW(Sampler(1, 0, 1, 1).draw(std::vector{-INFINITY}), Undecided);
}

TEST(DecodeStep, TheJudgeTakesAWriteToACacheButNotOneToTheWrongRowOrToOneMore) {
  const Llama model{1, 64, 64, 2, 1, 16, 32, 32, 1e-5};
  const auto device = open_simulator({});
  const Fusion fusion = decode_step(model, 32);
  const auto has_routes = [](const Fusion::Part& part) { return part.region.stores.size() == 4; };
  const Region& region = std::ranges::find_if(fusion.parts, has_routes)->region;
  const auto outcome = [&](const Plan& plan) { return verify_region(region, plan, device, Level::Quick).outcome(); };
  EXPECT_EQ(outcome(plans_for(region, device->target())[0]), Verdict::Outcome::Accepted);
  Region moved = region;
  Region doubled = region;
  for (Region::Store& store : moved.stores) {
    if (lookups_in(store.offset).empty()) continue;
    store.offset = (store.offset + model.cache_row()) % (32 * model.cache_row());
    doubled.stores.push_back(store);
  }
  EXPECT_EQ(outcome(plain_plan(moved, device->target())), Verdict::Outcome::Rejected);
  EXPECT_EQ(outcome(plain_plan(doubled, device->target())), Verdict::Outcome::Rejected);
}

TEST(DecodeStep, TheJudgeAcceptsEachRegionOfBothKindsOfStep) {
  const FreshCache cache;
  const Llama model{2, 32, 32, 2, 1, 8, 2500, 512, 1e-5};
  const auto device = open_simulator({});
  for (const Tuned& tuned : {tune_step(decode_step(model, 512), true, device, {.will_run = false}),
                             tune_step(prefill_step(model, 16, 32, {}), false, device, {.will_run = false})}) {
    EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
    EXPECT_THAT(tuned.verdict.warnings, testing::IsEmpty());
  }
}

TEST(DecodeStep, AFullSizeModelHasSixLaunchesToALayerAndIsAValidMegakernel) {
  Llama model{16, 2048, 8192, 32, 8, 64, 128256, 131072, 1e-5};
  model.weights["head.norm"] = 0;
  for (int layer = 0; layer < model.layers; ++layer) {
    for (const char* name : {".qkv.norm", ".gate_up.norm"}) model.weights["layer" + std::to_string(layer) + name] = 0;
  }
  const Target target;
  const Planning planning = megakernel::plan_tasks(decode_step(model, 4096), target);
  megakernel::Megakernel lowered = megakernel::lower(planning.schedule(), target);
  megakernel::Prefetching with_caches = megakernel::usual_prefetching(target);
  with_caches.with_outputs = true;
  megakernel::plan_prefetches(lowered, target, with_caches);
  EXPECT_LE(lowered.schedule.launches.size(), 6 * model.layers + 5);
  EXPECT_EQ(lowered.queues.size(), target.multiprocessors);
  EXPECT_NO_THROW(megakernel::validate(lowered, target));
}

}  // namespace
}  // namespace warpsmith::decode
