#include "compiler/fuse/waves.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "ir/text.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// A linear layer before a loss, with the gradients that the loss gives its operands.
std::string linear_with_loss(const std::string& type, int rows, int width, int depth) {
  return fmt::format(R"(x = input "x" {0}[{1}, {3}]
w = input "w" {0}[{2}, {3}]
target = input "target" i64[{1}]
xs = view [{1}, {2}, {3}] x[i0, i2]
ws = view [{1}, {2}, {3}] w[i1, i2]
terms = mul(xs, ws)
logits = reduce sum terms axes[2]
most = reduce max logits axes[1]
mosts = view [{1}, {2}] most[i0]
centred = sub(logits, mosts)
weights = exp(centred)
chosen = gather (target: {2}) centred[i0, k0]
loss = reduce sum chosen axes[0]
spread = view [{1}, {2}, {3}] weights[i0, i1]
of_x = mul(spread, ws)
of_w = mul(spread, xs)
dx = reduce sum of_x axes[1]
dw = reduce sum of_w axes[0]
output "loss" loss
output "dx" dx
output "dw" dw
)",
                     type, rows, width, depth);
}

int64_t largest_between_regions(const Fusion& fusion) {
  int64_t elements = 0;
  for (const Fusion::Part& part : fusion.parts) {
    for (const int tensor : part.tensors)
      elements = std::max(elements, tensor < fusion.inputs + fusion.outputs ? 0 : fusion.tensors[tensor].numel());
  }
  return elements;
}

/// The most elements that then pass between regions in one tensor.
int64_t expect_waves_agree(const std::string& graph_text) {
  const Graph graph = parse_graph("warpsmith graph 1\n" + graph_text);
  Fusion fusion = fuse(graph);
  split_into_waves(fusion, /*wave_bytes=*/1);
  const int64_t largest = largest_between_regions(fusion);
  EXPECT_EQ(disagreement(graph, plan_regions(std::move(fusion), {}).schedule()), "");
  return largest;
}

TEST(Waves, NeverHoldAllOfAWideResult) {
  EXPECT_EQ(expect_waves_agree(linear_with_loss("f32", 50, 131, 16)), 17 * 131);
  EXPECT_EQ(expect_waves_agree(linear_with_loss("f32", 64, 136, 16)), 16 * 136);
}

TEST(Waves, LeaveAResultWholeIfItsRowsNeedEachOther) {
  const std::string whole = linear_with_loss("f32", 50, 131, 16);
  EXPECT_EQ(expect_waves_agree(whole + "top = reduce max logits axes[0]\noutput \"top\" top\n"), 50 * 131);
  EXPECT_EQ(expect_waves_agree(whole + R"(losses = view [50, 131] loss[]
moved = add(logits, losses)
again = reduce max moved axes[1]
output "again" again
)"),
            50 * 131);
  EXPECT_EQ(expect_waves_agree(whole + R"(next = view [50, 131] logits[(i0 + 1) % 50, i1]
pairs = mul(logits, next)
again = reduce max pairs axes[1]
output "again" again
)"),
            50 * 131);
}

TEST(Waves, BoundALanguageModelsLogits) {
  const Graph graph = parse_graph("warpsmith graph 1\n" + linear_with_loss("bf16", 8192, 128256, 1024));
  EXPECT_EQ(largest_between_regions(cut_graph(graph, {})), 2816 * 128256);
}

}  // namespace
}  // namespace warpsmith
