// Ragged rows in a graph of any source, which the ordinary tuner and judge take with offsets of their own drawing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "tune/tune.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Graph ragged_graph(const std::string& body, const std::string& shape = "70, 6") {
  return parse_graph("warpsmith graph 1\noffsets = input \"offsets\" i64[10]\nx = input \"x\" f32[" + shape + "]\n" +
                     body + "output \"y\" y\n");
}

constexpr const char* kSoftmaxOfEntries = R"(top = ragged softmax.max x by offsets
total = ragged softmax.sum x by offsets
tops = repeat top by offsets to 70
totals = repeat total by offsets to 70
gap = sub(x, tops)
weight = exp(gap)
y = div(weight, totals)
)";

void expect_accepted(const Graph& graph, const Schedule& schedule) {
  const auto device = open_simulator({});
  const auto program =
      device->load(compile(generate(parse_schedule(to_text(schedule)), {}), device->compile_options()));
  const Verdict verdict =
      verify(device, *program, graph_reference(device, graph), {rules_of(graph), precision_of(graph)});
  EXPECT_TRUE(verdict.accepted()) << verdict.reason() << "\n" << to_text(schedule);
}

TEST(RaggedGraph, EvaluatesAndRefusesOffsetsThatFall) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
offsets = input "offsets" i32[4]
x = input "x" f64[3]
sum = ragged sum x by offsets
each = repeat sum by offsets to 3
output "sum" sum
output "each" each
)");
  EXPECT_EQ(to_text(parse_graph(to_text(graph))), to_text(graph));
  const std::array x = {1.0, 2.0, 4.0};
  std::array offsets = {0, 2, 2, 3};
  const std::array<const void*, 2> inputs = {offsets.data(), x.data()};
  const std::vector<Elements> outputs = evaluate(graph, inputs);
  EXPECT_THAT(outputs[0].reals, ElementsAre(3, 0, 4));
  EXPECT_THAT(outputs[1].reals, ElementsAre(3, 3, 4));
  offsets[2] = 1;
  EXPECT_THAT([&] { evaluate(graph, inputs); }, ThrowsMessage<InputError>(HasSubstr("never fall")));
}

TEST(RaggedGraph, ErrorsNameTheCause) {
  for (const auto& [body, message] : {std::pair{"y = ragged sum x by x\n", "they must be integers"},
                                      {"y = ragged argmax x by offsets\n", "not by argmax"},
                                      {"y = repeat x by offsets to 5\n", "10 offsets do not suit the rows"}}) {
    EXPECT_THAT([text = body] { ragged_graph(text); }, ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

TEST(RaggedGraph, ASoftmaxOfEachRowIsOneKernelThatTheJudgeAccepts) {
  const Tuned tuned = tune(ragged_graph(kSoftmaxOfEntries), open_simulator({}), {.level = Level::Full});
  EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
  EXPECT_THAT(tuned.verdict.warnings, testing::Not(testing::Contains(HasSubstr("plain kernels"))));
  EXPECT_EQ(tuned.regions.size(), 1);
}

TEST(RaggedGraph, EntriesThatAreReadElsewhereReachMemory) {
  const Graph graph = ragged_graph(R"(top = ragged max x by offsets
tops = repeat top by offsets to 70
gap = sub(x, tops)
mean = reduce moments.mean gap axes[1]
y = scan sum mean axes[0]
)");
  expect_accepted(graph, plan_graph(graph, {}).schedule());
  expect_accepted(graph, plan_plainly(graph, {}).schedule());
}

TEST(RaggedGraph, RowsOfOtherOffsetsDoNotShareALoop) {
  const Graph graph = ragged_graph(R"(others = input "others" i32[10]
sum = ragged sum x by offsets
each = repeat sum by offsets to 70
y = ragged min each by others
)",
                                   "70");
  const Planning planning = plan_graph(graph, {});
  EXPECT_EQ(planning.fusion.parts.size(), 2);
  expect_accepted(graph, planning.schedule());
}

TEST(RaggedGraph, LanesMayShuffleOnlyInALoopWhoseCountTheyShare) {
  const auto schedule = [](const std::string& place) {
    return parse_schedule(R"(warpsmith schedule 1
input counts i32[64]
output y f32[2]
kernel walk {
  reads counts i32[64] streamed
  writes y f32[2]
  threads(warp: 2, lane: 32)
  run {
    count = load counts[)" +
                          place + R"(]
    steps = lookup count below 9 trusted
    total = state sum f32
    for step below steps {
      combine total over lane
    }
    result = field total.value
    store y[warp] = result if lane < 1
  }
}
launch walk(counts, y)
)");
  };
  EXPECT_NO_THROW(generate(schedule("warp"), {}));
  EXPECT_THAT([&] { generate(schedule("lane"), {}); }, ThrowsMessage<InputError>(HasSubstr("differs among them")));
}

}  // namespace
}  // namespace warpsmith
