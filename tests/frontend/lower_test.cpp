// The values of lowerings are compared with eager PyTorch in tests/python. These tests hold their structure.

#include "frontend/lower.h"

#include <gmock/gmock.h>

#include "frontend/tensor.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/text.h"

namespace warpsmith::aten {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

class Lowering : public testing::Test {
 protected:
  Argument input(DType dtype, Shape shape) {
    return {Argument::Value{graph.input("in" + std::to_string(graph.inputs().size()), dtype, std::move(shape))}};
  }

  static Argument number(int64_t value) { return {value}; }

  Argument call(const std::string& name, std::vector<std::pair<std::string, Argument>> arguments, ResultType result) {
    return {Argument::Value{lower(graph, {"aten." + name, std::move(arguments), {std::move(result)}, false, tf32})[0]}};
  }

  Argument convolution(Argument x, Argument weight, int stride, bool transposed, int groups, ResultType result) {
    return call("convolution",
                {{"input", std::move(x)},
                 {"weight", std::move(weight)},
                 {"stride", number(stride)},
                 {"padding", number(1)},
                 {"dilation", number(1)},
                 {"transposed", {transposed}},
                 {"groups", number(groups)}},
                std::move(result));
  }

  std::string text_of(const Argument& result) {
    graph.output("out", std::get<Argument::Value>(result.value).node);
    return to_text(graph);
  }

  Graph graph;
  Tf32 tf32;
};

TEST_F(Lowering, AMatmulIsASumOverTwoViewsInTheOperandsOwnType) {
  const Argument a = input(DType::BF16, {2, 3});
  const Argument b = input(DType::BF16, {3, 5});
  const std::string text = text_of(call("mm", {{"self", a}, {"mat2", b}}, {DType::BF16, {2, 5}}));
  EXPECT_THAT(text, HasSubstr("view [2, 5, 3] t0[i0, i2]"));
  EXPECT_THAT(text, HasSubstr("view [2, 5, 3] t1[i2, i1]"));
  EXPECT_THAT(text, Not(HasSubstr("cast")));
}

TEST_F(Lowering, AConvolutionKeepsGroupChannelAndWindowApart) {
  tf32.convolution = true;
  const Argument x = input(DType::F32, {2, 12, 9});
  const std::string text =
      text_of(convolution(x, input(DType::F32, {15, 4, 3}), 1, false, 3, {DType::F32, {2, 15, 9}}));
  EXPECT_THAT(text, HasSubstr("view [2, 3, 5, 9, 4, 3] t0[i0, i1 * 4 + i4, i3 + i5 - 1] if"));
  EXPECT_THAT(text, HasSubstr("axes[4, 5] tf32"));
}

TEST_F(Lowering, ATransposedConvolutionSkipsTheTapsThatMeetNothing) {
  const Argument x = input(DType::F32, {2, 5, 9});
  const std::string text = text_of(convolution(x, input(DType::F32, {5, 7, 8}), 4, true, 1, {DType::F32, {2, 7, 38}}));
  EXPECT_THAT(text, HasSubstr("view [2, 7, 38, 5, 2] t0["));
}

TEST_F(Lowering, CrossEntropyReadsOneLogitARow) {
  const Argument logits = input(DType::F32, {4, 100});
  const Argument targets = input(DType::I64, {4});
  const Argument log_probabilities =
      call("_log_softmax", {{"self", logits}, {"dim", number(1)}}, {DType::F32, {4, 100}});
  const Argument losses =
      call("nll_loss_forward",
           {{"self", log_probabilities}, {"target", targets}, {"reduction", number(0)}, {"ignore_index", number(-100)}},
           {DType::F32, {4}});
  EXPECT_THAT(text_of(losses), HasSubstr("t0[i0, k0]"));
}

TEST_F(Lowering, SizesMayBeSymbolic) {
  const Index rows = graph.size("rows", {2, 1000});
  const Argument mean = call("mean", {{"self", input(DType::F32, {rows, 2})}, {"dim", number(0)}}, {DType::F32, {2}});
  text_of(mean);
  const std::vector<float> values = {1, 2, 3, 4, 8, 9};
  const void* address = values.data();
  EXPECT_THAT(evaluate(specialize(graph, {{"rows", 3}}), {&address, 1})[0].reals, ElementsAre(4, 5));
}

TEST_F(Lowering, WhatCannotBeLoweredSaysWhy) {
  const Argument x = input(DType::F32, {3});
  EXPECT_THAT(
      [&] {
        call("mode", {{"self", x}}, {DType::F32, {3}});
      },
      ThrowsMessage<Unsupported>("it has no lowering"));
  const Argument odd = {Argument::Opaque{"a complex number"}};
  EXPECT_THAT(([&] {
                call("mul", {{"self", x}, {"other", odd}}, {DType::F32, {3}});
              }),
              ThrowsMessage<Unsupported>("its argument 'other' is a complex number"));
}

TEST(Reshape, KeepsRowMajorOrderBetweenAnyTwoShapes) {
  const std::vector<Shape> shapes = {{12}, {3, 4}, {4, 3}, {1, 12, 1}, {2, 1, 6}, {2, 3, 2}, {6, 2, 1, 1}};
  for (const Shape& from : shapes) {
    for (const Shape& to : shapes) {
      Graph graph;
      graph.output("out", iota(graph, DType::I32, from, flatten(coordinates(from), from)).reshape(to).id());
      EXPECT_THAT(evaluate(graph, {})[0].integers, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    }
  }
}

}  // namespace
}  // namespace warpsmith::aten
