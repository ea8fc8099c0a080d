#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>
#include <utility>

#include "compiler/codegen/generate.h"
#include "compiler/megakernel/exhaustive.h"
#include "compiler/schedule/text.h"
#include "runtime/device/device.h"
#include "verify/devices/open.h"

namespace warpsmith::megakernel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view kLaunches = R"(warpsmith schedule 1
input x f32[64]
output y f32[64]
scratch s f32[64]

kernel flip {
  reads u f32[64]
  writes w f32[64]
  grid(b: 2)
  threads(t: 32)
  run {
    a = load u[63 - b * 32 - t]
    store w[b * 32 + t] = a
  }
}

launch flip(x, s)
launch flip(s, y)
)";
constexpr std::string_view kQueues = R"(
megakernel threads 32 counters 2 {
  queue {
    launch 0 blocks[0: 1] prefetches(x[32: 64]) signals 1
    launch 1 blocks[0: 1] waits(0: 1)
  }
  queue {
    launch 0 blocks[1: 2] prefetches(x[0: 32]) signals 0
    launch 1 blocks[1: 2] waits(1: 1)
  }
}
)";

Megakernel edited(std::string_view from, std::string_view to) {
  std::string text = std::string(kLaunches) + std::string(kQueues);
  return parse(text.replace(text.find(from), from.size(), to), "m");
}

void expect_refusal(std::string_view from, std::string_view to, const std::string& message, const Target& target = {}) {
  EXPECT_THAT([&] { validate(edited(from, to), target); }, ThrowsMessage<InputError>(HasSubstr(message)));
}

std::vector<float> simulate(const Executable& executable) {
  const auto device = open_simulator({});
  std::vector<float> x(executable.inputs[0].numel());
  std::vector<float> y(x.size());
  std::iota(x.begin(), x.end(), 1.0F);
  const Memory workspace = device->allocate(executable.workspace_bytes);
  const std::array<const void*, 1> inputs = {x.data()};
  const std::array<void*, 1> outputs = {y.data()};
  device->load(compile(executable, device->compile_options()))->run(inputs, outputs, workspace.get(), nullptr);
  return y;
}

TEST(Megakernel, ATaskWaitsOnlyForTheTilesThatItReads) {
  Megakernel lowered = lower(parse_schedule(kLaunches), {});
  plan_prefetches(lowered, {}, {1024, 1024});
  EXPECT_THAT(to_text(lowered), testing::EndsWith(std::string(kQueues)));
  EXPECT_EQ(to_text(parse(to_text(lowered))), to_text(lowered));
}

TEST(Megakernel, ATaskPrefetchesOneStep) {
  Megakernel lowered = lower(parse_schedule(kLaunches), {});
  plan_prefetches(lowered, {}, {.step = 32, .window = 1024});
  EXPECT_THAT(to_text(lowered), HasSubstr("prefetches(x[32: 40])"));
}

TEST(Megakernel, RefusalsNameTheLineAndTheCause) {
  expect_refusal(" waits(0: 1)", "",
                 "m:23:5: task 1 of queue 0 may read s[32] before task 0 of queue 1 has written it");
  expect_refusal("waits(0: 1)", "waits(0: 2)", "which it never does");
  expect_refusal("waits(0: 1)", "waits(0: 0)", "does not say which tasks have ended");
  expect_refusal("signals 1", "waits(1: 1) signals 1", "waits for ever");
  expect_refusal("launch 1 blocks[0: 1]", "launch 1 blocks[0: 2]", "block 1 of launch 1 a second time");
  expect_refusal("x[0: 32]", "x[0: 65]", "outside the 64 elements");
  expect_refusal("x[0: 32]", "z[0: 32]", "there is no buffer z");
  expect_refusal("  threads(t", "  cluster 2\n  threads(t", "flip can't be a task: its blocks form clusters");
  expect_refusal("threads 32", "threads 1024", "can't be resident at once",
                 {.multiprocessors = 1, .threads_per_multiprocessor = 1536});
}

TEST(Megakernel, AWaitThatItsQueuesOrderDefeatsIsADeadlock) {
  Megakernel swapped = edited("", "");
  std::swap(swapped.chains[0].queues[0][0], swapped.chains[0].queues[0][1]);
  EXPECT_NO_THROW(validate(swapped, {}));
  std::swap(swapped.chains[0].queues[1][0], swapped.chains[0].queues[1][1]);
  EXPECT_THAT([&] { validate(swapped, {}); }, ThrowsMessage<InputError>(HasSubstr("waits for ever")));
}

TEST(Megakernel, ItGivesWhatTheLaunchesGiveWithNoHazard) {
  const Target target{.multiprocessors = 3};
  for (int seed = 0; seed < 4; ++seed) {
    Megakernel lowered = lower(random_schedule(seed), target);
    lowered.chains[0].threads = seed % 2 == 0 ? 32 : 96;
    plan_prefetches(lowered, target, {.step = 256, .window = 512});
    EXPECT_EQ(simulate(generate(lowered, target)), simulate(warpsmith::generate(lowered.schedule, target)));
  }
}

TEST(Megakernel, LaunchesOutsideItsChainsRunAsTheyAre) {
  const Target target{.multiprocessors = 3};
  const Schedule schedule = random_schedule(1);
  std::vector<bool> as_task(schedule.launches.size(), true);
  as_task[1] = false;
  const Megakernel lowered = parse(to_text(lower(schedule, target, as_task)));
  EXPECT_THAT(to_text(lowered), HasSubstr(" launches[0: 1] {"));
  const Executable executable = generate(lowered, target);
  EXPECT_EQ(executable.launches.size(), 3);
  EXPECT_EQ(simulate(executable), simulate(warpsmith::generate(schedule, target)));
  expect_refusal("counters 2", "counters 2 launches[0: 1]", "is of launch 1, and its megakernel has launches[0: 1]");
  expect_refusal("counters 2", "counters 2 launches[0: 3]", "those that are left for it are [0: 2]");
}

TEST(Megakernel, AChainEndsWhereOneLaunchCouldNotTakeItsBuffers) {
  constexpr int kLaunchCount = 1100;
  Schedule schedule = parse_schedule(kLaunches);
  schedule::Buffer scratch = schedule.buffers.back();
  for (int n = 2; n < kLaunchCount; ++n) {
    const std::string last = std::exchange(scratch.name, fmt::format("s{}", n));
    scratch.spec.name = scratch.name;
    schedule.buffers.push_back(scratch);
    schedule.launches.back().arguments = {last, scratch.name};
    schedule.launches.push_back({"flip", {scratch.name, "y"}});
  }
  const Executable executable = generate(lower(schedule, {}), {});
  EXPECT_EQ(executable.launches.size(), 3);
  EXPECT_EQ(simulate(executable), simulate(warpsmith::generate(parse_schedule(kLaunches), {})));
}

}  // namespace
}  // namespace warpsmith::megakernel
