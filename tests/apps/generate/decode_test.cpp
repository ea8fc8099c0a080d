#include <gmock/gmock.h>

#include <cmath>

#include "apps/generate/sampler.h"
#include "verify/devices/testing.h"

namespace warpsmith::decode {
namespace {

/// One draw for each of `rows` sequences that all have these logits.
std::vector<int64_t> drawn_from(const std::vector<float>& logits, const Sampling& sampling, int64_t rows) {
  const auto device = open_simulator({});
  const auto program = first_pick(sampling_graph(sampling, rows, std::ssize(logits)), device).program;
  std::vector<float> all;
  std::vector<int64_t> keys;
  for (int64_t row = 0; row < rows; ++row) {
    all.insert(all.end(), logits.begin(), logits.end());
    keys.push_back(sampling.key(row, 0));
  }
  const Sampling::Settings settings = sampling.settings();
  const std::map<std::string, Memory> given = {{"logits", uploaded(*device, all.data(), 4 * std::ssize(all))},
                                               {"keys", uploaded(*device, keys.data(), 8 * rows)},
                                               {"settings", uploaded(*device, settings.data(), sizeof settings)}};
  std::vector<const void*> inputs;
  for (const TensorSpec& spec : program->executable().inputs) inputs.push_back(given.at(spec.name).get());
  std::vector<int64_t> tokens(rows);
  std::vector<int64_t> drawn(rows);
  const Memory workspace = device->allocate(program->executable().workspace_bytes);
  program->run(inputs, std::array<void*, 2>{tokens.data(), drawn.data()}, workspace.get(), nullptr);
  return drawn;
}

std::vector<double> shares(const Sampling& sampling) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), -INFINITY, std::log(0.2F), std::log(0.3F)};
  std::vector<double> found(logits.size());
  for (const int64_t token : drawn_from(logits, sampling, kDraws)) found.at(token) += 1.0 / kDraws;
  return found;
}

auto near_shares(const std::vector<double>& expected) {
  return testing::Pointwise(testing::DoubleNear(0.012), expected);
}

TEST(Sampler, DrawsEachTokenAsOftenAsItsSettingsSay) {
  EXPECT_THAT(shares({}), near_shares({0, 1, 0, 0, 0}));
  EXPECT_THAT(shares({.temperature = 1}), near_shares({0.1, 0.4, 0, 0.2, 0.3}));
  EXPECT_THAT(shares({.temperature = 0.5}), near_shares({1 / 30., 16 / 30., 0, 4 / 30., 9 / 30.}));
  EXPECT_THAT(shares({.temperature = 1, .top_k = 2}), near_shares({0, 4 / 7., 0, 0, 3 / 7.}));
  EXPECT_THAT(shares({.temperature = 1, .top_p = 0.75}), near_shares({0, 4 / 9., 0, 2 / 9., 3 / 9.}));
  EXPECT_THAT(shares({.temperature = 1, .top_k = 3, .top_p = 0.75}), near_shares({0, 4 / 7., 0, 0, 3 / 7.}));
  EXPECT_THAT(shares({.temperature = 1, .min_p = 0.4}), near_shares({0, 4 / 9., 0, 2 / 9., 3 / 9.}));
}

TEST(Sampler, GivesNoTokenForBrokenLogits) {
  for (const Sampling& sampling : {Sampling{}, Sampling{.temperature = 1, .top_p = 0.5}}) {
    for (const std::vector<float>& logits : {std::vector{1.0F, NAN}, {1.0F, INFINITY}, {-INFINITY, -INFINITY}})
      EXPECT_THAT(drawn_from(logits, sampling, 1), testing::ElementsAre(-1));
  }
}

TEST(Sampler, TheJudgeAcceptsOneWithEverySetting) {
  const FreshCache cache;
  const Tuned tuned = tune_sampler({1.2, 0.7, 20, 0.9, 0.05}, 2, 1500, open_simulator({}), {});
  EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
}

}  // namespace
}  // namespace warpsmith::decode
