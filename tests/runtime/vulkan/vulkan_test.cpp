#include <gmock/gmock.h>

#include "runtime/device/launch_lines.h"
#include "runtime/vulkan/dependencies.h"
#include "runtime/vulkan/loader.h"
#include "verify/devices/open.h"

namespace warpsmith::vulkan {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Dependencies, OnlyAnOverlapWithAWriteNeedsABarrier) {
  Dependencies order;
  const auto waits = [&](std::vector<Touch> touches) { return order.needs_barrier(touches); };
  EXPECT_FALSE(waits({{0, 8}, {8, 16, true}}));
  EXPECT_FALSE(waits({{0, 8}, {16, 24, true}}));
  EXPECT_TRUE(waits({{15, 16}}));
  EXPECT_FALSE(waits({{16, 24}}));
  EXPECT_TRUE(waits({{23, 30, true}}));
}

TEST(VulkanDevice, ACaptureRunsOnlyWhenReplayedAndIsTimed) {
  const auto device = open_device("vulkan");
  const LaunchLines lines(source_named("count.comp", R"(// launch: main<<<1, 1>>>(out0, 3)
#version 460
#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Count { int at; };
layout(binding = 0) uniform Arguments { Count count; int step; };
void main() { count.at += step; }
)"));
  const auto program = device->load(
      compile(lines.bind({}, {TensorSpec::contiguous("out0", DType::I32, {})}), device->compile_options()));
  const Memory count = device->allocate_private(4);
  device->fill(count.get(), 0, 4);
  const auto counted = [&] {
    int value = 0;
    device->download(&value, count.get(), 4);
    return value;
  };
  const StreamWork twice = [&](Stream stream) {
    for (int n = 0; n < 2; ++n) program->run({}, std::array{count.get()}, nullptr, stream);
  };
  const auto stopwatch = device->stopwatch();
  const StreamWork replay = stopwatch->capture(twice);
  EXPECT_EQ(counted(), 0);
  EXPECT_GT(stopwatch->microseconds(replay, replay), 0);
  EXPECT_EQ(counted(), 12);
  EXPECT_EQ(stopwatch->each_launch(twice).size(), 2);
}

TEST(VulkanDevice, ErrorsNameTheirCause) {
  EXPECT_THAT([] { open_device("vulkan")->allocate(int64_t{1} << 50); }, ThrowsMessage<Undecided>(HasSubstr("MiB")));
  EXPECT_THAT([] { open_device("vulkan:99"); }, ThrowsMessage<Undecided>(HasSubstr("no device vulkan:99")));
  EXPECT_THAT([] { check(VK_ERROR_DEVICE_LOST, "finish"); }, ThrowsMessage<KernelFault>(HasSubstr("lost")));
}

}  // namespace
}  // namespace warpsmith::vulkan
