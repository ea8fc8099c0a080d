#include "tune/draft.h"

#include "compiler/codegen/generate.h"
#include "compiler/strategy/assemble.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/race.h"
#include "tune/simulate.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

/// The tuner takes it for a GPU, so plans race. Its worker simulates them, and has no times to give.
class RacingSimulator : public Device {
 public:
  std::string name() const override { return simulator_->name(); }
  bool simulated() const override { return false; }
  const Target& target() const override { return target_; }
  std::unique_ptr<Program> load(Compiled compiled) override { return simulator_->load(std::move(compiled)); }
  Memory allocate(int64_t bytes) override { return simulator_->allocate(bytes); }
  int64_t free_bytes() override { return simulator_->free_bytes(); }
  void upload(void* to, const void* host, int64_t bytes) override { simulator_->upload(to, host, bytes); }
  void download(void* host, const void* from, int64_t bytes) override { simulator_->download(host, from, bytes); }
  void copy(void* to, const void* from, int64_t bytes) override { simulator_->copy(to, from, bytes); }
  void fill(void* to, uint8_t byte, int64_t bytes) override { simulator_->fill(to, byte, bytes); }
  void synchronize() override { simulator_->synchronize(); }
  bool sweeps_on_host() const override { return true; }

 private:
  const std::shared_ptr<Device> simulator_ = open_device("sim");
  const Target target_ = {.bytes_per_second = 1e9};  // so slow that small regions are worth a race
};

Graph row_sums(int rows) {
  return parse_graph(
      fmt::format("warpsmith graph 1\nx = input \"x\" f32[{}, 256]\ny = reduce sum x axes[1]\n{}", rows, kOutputY));
}

int64_t binaries_in(const FreshCache& cache) {
  return std::distance(std::filesystem::directory_iterator(cache.path + "/binaries"), {});
}

TEST(Drafts, RaceARepeatedGraphOnceAndShareOutThePlansByTime) {
  const FreshCache cache;
  std::vector<std::string> races;
  const TuneOptions options = {.plans_per_region = 4, .progress = [&](const std::string& line) {
                                 if (line.starts_with("timing")) races.push_back(line);
                               }};
  const Draft draft({row_sums(16), row_sums(32), row_sums(32)}, std::make_shared<RacingSimulator>(), options);
  EXPECT_THAT(races, testing::ElementsAre(testing::HasSubstr("4 plans for the sum of 32 rows"),
                                          testing::HasSubstr("2 plans for the sum of 16 rows")));
  EXPECT_EQ(draft.load(2).program->executable().inputs[0].shape, (Extents{32, 256}));
}

TEST(Drafts, LeaveEachGraphOnlyToBeVerified) {
  const FreshCache cache;
  const std::shared_ptr<Device> device = open_device("sim");
  const std::vector<Graph> graphs = {row_sums(3), row_sums(5)};
  auto draft = std::make_shared<Draft>(graphs, device, TuneOptions());
  const int64_t compiled = binaries_in(cache);
  for (const Graph& graph : graphs)
    EXPECT_TRUE(tune(graph, device, {.whole = [&] { return draft; }}).verdict.accepted());
  EXPECT_EQ(binaries_in(cache), compiled);
}

TEST(Races, EndWithTheBudget) {
  const FreshCache cache;
  RacingSimulator device;
  Planning planning = plan_graph(row_sums(32), device.target());
  EXPECT_TRUE(race_plans(planning, device, {.budget_seconds = 0.005}).candidates.empty());
}

TEST(Winners, AreAssembledWithTheSourcesThatRaced) {
  const Planning planning = planning_of(
      "a = input \"a\" f32[4000000]\nb = input \"b\" f32[3000000]\ny = reduce sum a axes[0]\nz = reduce sum b "
      "axes[0]\n" +
      kOutputY + "output \"z\" z\n");
  std::vector<std::string> raced;
  for (const Planning::Task& task : planning.tasks) {
    for (const Executable::Source& source : generate(stand_alone(planning.region(task), task.plans[0]), {}).sources)
      raced.push_back(source.text);
  }
  ASSERT_EQ(raced.size(), 4);
  for (const Executable::Source& source : generate(planning.schedule(), {}).sources)
    EXPECT_EQ(std::ranges::count(raced, source.text), 1) << source.name;
}

}  // namespace
}  // namespace warpsmith
