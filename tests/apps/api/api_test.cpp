#include <gmock/gmock.h>

#include <array>

#include "warpsmith/warpsmith.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string graph_of(const std::string& op, int length = 3) {
  const std::string type = "f32[" + std::to_string(length) + "]\n";
  return "warpsmith graph 1\na = input \"a\" " + type + "b = input \"b\" " + type + "y = " + op +
         "(a, b)\noutput \"y\" y\n";
}

std::array<float, 3> result_of(const Kernels& kernels) {
  const std::array<float, 3> a = {1, 2, 3};
  const std::array<float, 3> b = {10, 20, 30};
  std::array<float, 3> y = {};
  kernels.run_on_host_data(std::array<const void*, 2>{a.data(), b.data()}, std::array<void*, 1>{y.data()});
  return y;
}

TEST(Api, OptimizesAndRuns) {
  const Kernels kernels = Kernels::optimize(graph_of("add"));
  ASSERT_TRUE(kernels.accepted()) << kernels.verdict_json();
  EXPECT_THAT(result_of(kernels), testing::ElementsAre(11, 22, 33));
  EXPECT_EQ(kernels.inputs().at(1).name, "b");
  EXPECT_EQ(kernels.outputs().at(0).bytes, 12);
  EXPECT_EQ(kernels.verdict_json().find("\"timing\":null") != std::string::npos, kernels.simulated());
  EXPECT_THAT([&] { kernels.run_on_host_data({}, {}); }, ThrowsMessage<InputError>(HasSubstr("take 2 inputs")));
}

TEST(Api, JudgesASchedule) {
  const std::string adds = Kernels::optimize(graph_of("add")).schedule();
  EXPECT_THAT(result_of(Kernels::optimize(graph_of("add"), {.schedule = adds})), testing::ElementsAre(11, 22, 33));

  const Kernels wrong = Kernels::optimize(graph_of("mul"), {.schedule = adds});
  EXPECT_FALSE(wrong.accepted());
  EXPECT_THAT([&] { result_of(wrong); }, ThrowsMessage<Error>(HasSubstr("can't be run")));
  EXPECT_THAT([&] { wrong.export_to(testing::TempDir() + "never"); },
              ThrowsMessage<Error>(HasSubstr("can't be exported")));
  EXPECT_THAT([&] { Kernels::optimize(graph_of("add", 4), {.schedule = adds}); },
              ThrowsMessage<InputError>(HasSubstr("the problem's a is f32[4]")));
}

TEST(Api, UpdatesAnInputInPlace) {
  const Kernels kernels = Kernels::optimize(R"(warpsmith graph 1
cache = input "cache" f32[3]
x = input "x" f32[]
next = scatter set x () into cache[1]
update cache with next
)");
  const std::array<float, 3> cache = {1, 2, 3};
  const float x = 7;
  std::array<float, 3> next = {};
  const std::array<const void*, 2> inputs = {cache.data(), &x};
  const std::array<void*, 1> outputs = {next.data()};
  kernels.run_on_host_data(inputs, outputs);
  EXPECT_THAT(next, testing::ElementsAre(1, 7, 3));
  EXPECT_THAT([&] { kernels.launch(inputs, outputs, nullptr, nullptr); },
              ThrowsMessage<InputError>(HasSubstr("cache.new must have the same pointer")));
}

TEST(Api, NamesTheLineOfAnError) {
  EXPECT_THAT([] { Kernels::optimize(graph_of("plus"), {.name = "mine"}); },
              ThrowsMessage<InputError>(HasSubstr("mine:4:")));
}

}  // namespace
}  // namespace warpsmith
