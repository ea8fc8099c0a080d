#include "ir/graph.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/text.h"

namespace warpsmith {
namespace {

using testing::ElementsAre;

constexpr const char* kEveryPrimitive = R"(warpsmith graph 1
size n in [1, 64]
t0 = input "x" f32[n, 3] strides[1, n] align 4
t1 = input "rows" i64[2]
t2 = constant f32 -1.5
t3 = view [n, 4] t0[i0, i1 - 1] if i1 >= 1 else t2
t4 = iota f32[n, 4] i1
t5 = add(t3, t4)
t6 = reduce argmax.index t5 axes[1]
t7 = scan sum t5 axes[1]
t8 = gather (t1: n) t7[k0, 3]
t9 = scatter sum t8 (t1: n) into t0[k0, 0]
t10 = round_to(t9, bf16)
output "best" t6
output "y" t10
)";

TEST(GraphText, ReadsBackWhatItPrints) {
  EXPECT_EQ(to_text(parse_graph(kEveryPrimitive)), kEveryPrimitive);
  std::string windows = "\xEF\xBB\xBF";
  for (const char c : std::string(kEveryPrimitive)) windows += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(to_text(parse_graph(windows)), kEveryPrimitive);
}

TEST(GraphText, ErrorsGiveLineColumnAndCause) {
  const auto refused = [](const std::string& line, const char* message) {
    const std::string text = "warpsmith graph 1\nx = input \"x\" f32[4]\n" + line;
    EXPECT_THAT([&] { parse_graph(text, "g"); }, testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
  };
  refused("y = add(x, z)", "g:3:12: z is not defined");
  refused("y = view [5] x[i0]", "g:3:1: the index [i0] leaves the shape [4]");
  refused("y = bit_and(x, x)", "bit_and does not take f32");
  refused("y = reduce sum x axes[1]", "names an axis twice, or one that is not there");
  refused("y = reduce moments.m3 x axes[0]", "a field of moments (mean, m2, count)");
  refused("output \"y\" x strides[0]", "let its elements overlap");
  refused("y = input \"y\" f32[4000000000, 4000000000, 4000000000]", "limit of 2^62");
  refused("", "the graph has no output");
  EXPECT_THAT([] { parse_graph("warpsmith graph 2\n"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("reads versions up to 1")));
}

TEST(Evaluate, RunsEveryPrimitive) {
  const Graph graph = specialize(parse_graph(kEveryPrimitive), {{"n", 2}});
  const float x[] = {1, 9, 2, 0, 3, 1};  // the rows are {1, 2, 3} and {9, 0, 1}
  int64_t rows[] = {1, 1};
  const std::vector<Elements> outputs = evaluate(graph, std::array<const void*, 2>{x, rows});
  EXPECT_THAT(outputs[0].integers, ElementsAre(3, 1));
  EXPECT_THAT(outputs[1].reals, ElementsAre(1, 2, 3, 38, 0, 1));
  rows[0] = 2;
  EXPECT_THROW(evaluate(graph, std::array<const void*, 2>{x, rows}), InputError);
}

TEST(Operators, RowsAreInTheOrderOfTheEnum) {
  for (int op = 0; op <= static_cast<int>(Op::AndOr); ++op) EXPECT_EQ(static_cast<int>(info(Op(op)).op), op);
}

TEST(Operators, FollowPyTorchAtTheEdges) {
  const auto integer = [](Op op, int64_t a, int64_t b) {
    return apply(op, DType::I32, DType::I32, std::array{Scalar{0, a}, Scalar{0, b}}).integer;
  };
  EXPECT_EQ(integer(Op::FloorDiv, -7, 2), -4);
  EXPECT_EQ(integer(Op::TruncDiv, -7, 2), -3);
  EXPECT_EQ(integer(Op::Remainder, -7, 2), 1);
  EXPECT_EQ(integer(Op::Fmod, -7, 2), -1);
  EXPECT_EQ(integer(Op::ShiftRight, -8, 40), -1);
  EXPECT_EQ(integer(Op::Add, 2147483647, 1), -2147483648LL);
  EXPECT_TRUE(std::isnan(info(Op::Maximum).real(1, NAN)) && std::isnan(info(Op::Minimum).real(NAN, 1)));
}

}  // namespace
}  // namespace warpsmith
