#include <gmock/gmock.h>

#include <regex>

#include <regex>
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/text.h"

#include "compiler/codegen/generate.h"
#include "runtime/device/spirv.h"
#include "runtime/shaders/glslang.h"
#include "tune/graphs.h"
#include "tune/simulate.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

TEST(Gemms, EveryTilingAtRaggedSizes) {
  expect_plans_agree(linear_text("bf16", 330, 280, 72) + kOutputY, "warpgroups", 6, small_gpu());
}

TEST(Gemms, PingPong) { expect_plans_agree(linear_text("f16", 600, 136, 80) + kOutputY, "ping_pong", 3, small_gpu()); }

TEST(Gemms, TransposedOperands) {
  expect_plans_agree(linear_text("f16", 264, 136, 100, true) + kOutputY, "warpgroups", 4, small_gpu());
}

TEST(Gemms, UnalignedOperandsArePacked) { expect_plans_agree(linear_text("bf16", 67, 45, 37) + kOutputY, "packed", 2); }

TEST(Gemms, AnUnalignedOperandThatARegionComputesIsPadded) {
  expect_plans_agree(computed_operand_text(70, 40, 301), "warpgroups", 3, small_gpu());
}

TEST(Gemms, OneIsNotNestedWhereThatWouldIdleTheGpu) {
  const auto regions = [](int m, int n, int k) {
    const std::string text = linear_text("bf16", m, n, k) + "z = reduce max y axes[1]\noutput \"z\" z\n";
    return plan_graph(parse_graph("warpsmith graph 1\n" + text), {}).fusion.parts.size();
  };
  EXPECT_EQ(regions(8192, 8192, 512), 1);
  EXPECT_EQ(regions(128, 256, 65536), 2);
}

TEST(Gemms, Float32IsSplitUnlessTf32IsAllowed) {
  expect_plans_agree(linear_text("f32", 70, 40, 50) + kOutputY, "split_tf32", 2);
  expect_plans_agree(linear_text("f32", 70, 40, 50, true, "tf32") + kOutputY, "warpgroups", 1);
}

TEST(Gemms, AFloat32OperandIsSplitInRegistersInEitherLayout) {
  for (const bool transposed : {false, true})
    expect_plans_agree(linear_text("f32", 140, 200, 76, transposed) + kOutputY, "split_in_registers", 4, small_gpu());
}

TEST(Gemms, EightBitIntegers) {
  expect_plans_agree(R"(a = input "a" i8[70, 96]
b = input "b" i8[48, 96]
x = cast(a, i32)
w = cast(b, i32)
)" + gemm_text(70, 48, 96) +
                         kOutputY,
                     "warpgroups", 2);
}

TEST(Gemms, EightBitFloats) {
  const auto text = [](const char* second, int rows) {
    return fmt::format(
               "a = input \"a\" e4m3[{}, 288]\nb = input \"b\" {}[48, 288]\nx = cast(a, f32)\nw = cast(b, f32)\n", rows,
               second) +
           gemm_text(rows, 48, 288, "y", "w", "tf32") + kOutputY;
  };
  expect_plans_agree(text("e4m3", 70), "wgmma_gemm depth=128", 2);
  expect_plans_agree(text("e5m2", 70), "packed", 1);
  expect_plans_agree(text("e5m2", 3), "warp_gemm", 1, {.name = "A100", .capability = 80});
}

TEST(Gemms, TheLastBandOfTilesMayBeLower) {
  expect_plans_agree(linear_text("bf16", 64 * 7, 96, 16) + kOutputY, "wgmma_gemm columns=32", 2,
                     {.multiprocessors = 8});
}

TEST(Gemms, AShortDepthIsNotUnrolled) {
  expect_plans_agree(linear_text("bf16", 70, 40, 8) + kOutputY, "warpgroups", 1);
}

TEST(Gemms, SplitK) { expect_plans_agree(linear_text("bf16", 20, 24, 1024) + kOutputY, "stages", 3); }

TEST(Gemms, AShortLastChunkIsReadInPlace) {
  for (const bool transposed : {false, true})
    expect_plans_agree(linear_text("f16", 24, 40, 1096, transposed) + kOutputY, "split", 2);
  const Graph graph = parse_graph("warpsmith graph 1\n" + linear_text("bf16", 192, 256, 11536) + kOutputY);
  const Plan best = plan_graph(graph, {}).tasks[0].plans[0];
  EXPECT_TRUE(best.parameters.has("split") && !best.parameters.has("packed")) << best.key();
}

TEST(Gemms, TwoThatShareAnOperandMeetInAnEpilogue) {
  expect_plans_agree(
      linear_text("bf16", 140, 136, 48) + "u = input \"u\" bf16[136, 48]\n" + gemm_text(140, 136, 48, "up", "u") + R"(
bias = input "bias" bf16[136]
biases = view [140, 136] bias[i1]
shifted = add(y, biases)
gate = sigmoid(shifted)
gated = mul(gate, up)
output "gated" gated
output "up" up strides[1, 140]
)",
      "warpgroups", 3, small_gpu());
}

TEST(Gemms, AResidualIsLoadedAheadAndTwoResultsAreStaged) {
  for (const auto& [type, columns] : {std::pair{"bf16", 264}, {"f32", 264}, {"bf16", 131}}) {
    const std::string text = linear_text("bf16", 300, columns, 48) + fmt::format(R"(
residual = input "residual" {0}[300, {1}]
narrow = cast(residual, bf16)
sum = add(y, narrow)
gate = sigmoid(sum)
output "sum" sum
output "gate" gate
)",
                                                                                 type, columns);
    const Planning planning = plan_graph(parse_graph("warpsmith graph 1\n" + text), small_gpu());
    const std::string schedule = to_text(planning.schedule());
    const bool is_copied = type == std::string_view("bf16") && columns % 8 == 0;
    EXPECT_LT(schedule.find(is_copied ? "= residual[" : "load residual"), schedule.find("await_mma")) << schedule;
    EXPECT_EQ(schedule.find("store gate[") == std::string::npos, columns % 8 == 0) << schedule;
    expect_plans_agree(text, "warpgroups", 4, small_gpu());
  }
}

TEST(Gemms, AReductionOverTheResultNeverStoresIt) {
  expect_plans_agree(linear_text("bf16", 100, 300, 32) + R"(wide = cast(y, f32)
top = reduce softmax.max wide axes[1]
total = reduce softmax.sum wide axes[1]
logged = log(total)
z = add(top, logged)
output "z" z
)",
                     "stages", 3, small_gpu());
}

TEST(Gemms, PackedWeightsAreUnpackedInRegisters) {
  expect_plans_agree(R"(x = input "x" bf16[5, 512]
packed = input "packed" u8[40, 256]
scales = input "scales" bf16[40, 4]
bytes = view [40, 512] packed[i0, i1 / 2]
shifts = iota u8[40, 512] i1 % 2 * 4
moved = shift_right(bytes, shifts)
mask = constant u8 15
nibbles = bit_and(moved, mask)
whole = round_to(nibbles, bf16)
each = view [40, 512] scales[i0, i1 / 128]
w = mul(whole, each)
)" + gemm_text(5, 40, 512) +
                         kOutputY,
                     "warp_gemm", 4);
  expect_plans_agree("x = input \"x\" f16[40, 400]\nq = input \"q\" i8[70, 400]\nw = cast(q, f16)\n" +
                         gemm_text(40, 70, 400) + kOutputY,
                     "copy_stages", 2);
}

TEST(Gemms, StackedFieldsAreUnpackedInPairsFromARing) {
  const std::string text = R"(x = input "x" bf16[27, 1152]
packed = input "packed" u8[70, 576]
scales = input "scales" bf16[70, 18]
four = constant u8 4
mask = constant u8 15
low = bit_and(packed, mask)
high = shift_right(packed, four)
highs = view [70, 1152] high[i0, i1 / 2]
nibbles = view [70, 1152] low[i0, i1 / 2] if i1 % 2 < 1 else highs
whole = round_to(nibbles, bf16)
middle = constant bf16 8.0
centred = sub(whole, middle)
each = view [70, 1152] scales[i0, i1 / 64]
w = mul(centred, each)
)" + gemm_text(27, 70, 1152) +
                           kOutputY;
  expect_plans_agree(text, "copy_stages", 3);
  expect_plans_agree(text, "copy_stages", 1, {.name = "A100", .capability = 80});
  Planning planning = plan_graph(parse_graph("warpsmith graph 1\n" + text), {});
  std::erase_if(planning.tasks[0].plans, [](const Plan& plan) { return !plan.parameters.has("copy_stages"); });
  const std::string schedule = to_text(planning.schedule());
  EXPECT_NE(schedule.find("bits 4 at k % 2 * 4 to bf16 along k plus -8.0"), std::string::npos) << schedule;
  EXPECT_EQ(to_text(parse_schedule(schedule)), schedule);
}

TEST(Gemms, WithoutWgmma) {
  expect_plans_agree(linear_text("f16", 100, 90, 70) + kOutputY, "warp_gemm", 3, {.name = "A100", .capability = 80});
  expect_plans_agree(linear_text("bf16", 140, 70, 136) + kOutputY, "copy_stages", 3,
                     {.name = "A100", .capability = 80});
  expect_plans_agree(linear_text("f32", 70, 40, 36) + kOutputY, "copy_stages", 1, {.name = "L4", .capability = 89});
  expect_plans_agree(linear_text("f32", 5, 40, 50, false, "tf32") + kOutputY, "warp_gemm", 2);
}

/// Two query heads share one of keys and values. `scored` turns `products` into `scores`.
std::string attention_text(int queries, int keys, int size, const std::string& scored) {
  const std::string shape = fmt::format("2, {}, {}", queries, keys);
  return fmt::format(R"(q = input "q" bf16[2, {1}, {3}]
k = input "k" bf16[{2}, {3}]
v = input "v" bf16[{2}, {3}]
qs = view [{0}, {3}] q[i0, i1, i3]
ks = view [{0}, {3}] k[i2, i3]
qk = mul(qs, ks)
narrow = reduce sum qk axes[3]
products = cast(narrow, f32)
eighth = constant f32 0.125
hidden = constant f32 -inf
{4}{5}weights = round_to(p, bf16)
ws = view [2, {1}, {3}, {2}] weights[i0, i1, i3]
vs = view [2, {1}, {3}, {2}] v[i3, i2]
wv = mul(ws, vs)
y = reduce sum wv axes[3]
output "y" y
)",
                     shape, queries, keys, size, fmt::format(fmt::runtime(scored), shape),
                     softmax_text(shape, "i0, i1", 2, "scores", "p"));
}

TEST(Attention, Causal) {
  const char* scored =
      "scaled = mul(products, eighth)\nscores = view [{}] scaled[i0, i1, i2] if i2 <= i1 else hidden\n";
  expect_plans_agree(attention_text(200, 200, 32, scored), "keys", 5);
}

TEST(Attention, ASlidingWindowOfCappedScores) {
  const char* scored =
      "scaled = mul(products, eighth)\ncapped = tanh(scaled)\n"
      "scores = view [{}] capped[i0, i1, i2] if i2 <= i1 + 200 && i2 > i1 + 20 else hidden\n";
  expect_plans_agree(attention_text(90, 330, 48, scored), "keys", 3);
}

TEST(Attention, OneQueryWithABias) {
  const char* scored = "bias = input \"bias\" f32[{}]\nscaled = mul(products, eighth)\nscores = add(scaled, bias)\n";
  expect_plans_agree(attention_text(1, 700, 128, scored), "keys", 3);
}

TEST(Attention, KeysAreSplitForFewQueries) {
  const char* scored = "scores = view [{}] products[i0, i1, i2] if i2 <= i1 + 150 else hidden\n";
  expect_plans_agree(attention_text(3, 900, 32, scored), "warpgroups=1 split_kv", 2);
  expect_plans_agree(attention_text(3, 900, 24, scored), "warp_attention split_kv", 2);
}

TEST(Attention, Float32OnWarpgroups) {
  const char* scored =
      "scaled = mul(products, eighth)\nscores = view [{}] scaled[i0, i1, i2] if i2 <= i1 + 30 else hidden\n";
  const std::string text = std::regex_replace(attention_text(130, 157, 24, scored), std::regex("bf16"), "f32");
  expect_plans_agree(text, "warpgroups", 4);
  expect_plans_agree(std::regex_replace(text, std::regex("reduce sum .*"), "$& tf32"), "warpgroups", 2);
}

TEST(Attention, WithoutWgmma) {
  const char* scored =
      "scaled = mul(products, eighth)\nscores = view [{}] scaled[i0, i1, i2] if i2 <= i1 else hidden\n";
  expect_plans_agree(attention_text(70, 70, 40, scored), "keys", 3, {.name = "A100", .capability = 80});
  expect_plans_agree(std::regex_replace(attention_text(37, 50, 20, scored), std::regex("bf16"), "f32"),
                     "warp_attention", 2);
}

TEST(Vulkan, HalvesGoToCooperativeMatricesWhereADeviceHasThem) {
  const Target target =
      Target::vulkan({.subgroup = 32, .block = 1024, .shared_bytes = 48 << 10, .ieee = true, .mma = true});
  constexpr ShaderFacts::Need kKeepsNans16 = {4461, 16};
  constexpr ShaderFacts::Need kKeepsNans32 = {4461, 32};
  const std::string attention = attention_text(64, 64, 32, "scores = mul(products, eighth)\n");
  for (const std::string& text :
       {linear_text("f16", 256, 256, 96, true) + kOutputY, std::regex_replace(attention, std::regex("bf16"), "f16")}) {
    Planning planning = plan_graph(parse_graph("warpsmith graph 1\n" + text), target);
    Planning::Task& task = planning.tasks.at(0);
    task.chosen = plans_with(task.plans, text.starts_with("q") ? "warp_attention" : "warp_gemm copy_stages").at(0);
    const Compiled compiled =
        compile(generate(planning.schedule(), target), {.target = target, .builder = run_glslang});
    ASSERT_EQ(compiled.binaries.size(), 1);
    EXPECT_THAT(read_spirv(compiled.binaries[0]->spirv).needs,
                testing::IsSupersetOf({ShaderFacts::kCooperativeMatrices, kKeepsNans16, kKeepsNans32}));
  }
}

TEST(Vulkan, EveryRegisterTileAgreesAtRaggedSizes) {
  for (const char* type : {"f32", "bf16"})
    expect_plans_agree(linear_text(type, 130, 70, 72, type[0] == 'b') + kOutputY, "pairwise", 4,
                       open_device("vulkan")->target());
}

TEST(Vulkan, ADeepGemmOfFewTilesIsSplit) {
  expect_plans_agree(linear_text("f32", 20, 24, 1100, true) + kOutputY, "pairwise split", 1,
                     open_device("vulkan")->target());
}

TEST(Attention, StatisticsForABackwardPassKeepItWhole) {
  const std::string statistics = "logged = log(total)\nz = add(top, logged)\noutput \"z\" z\n";
  const char* scored = "scores = mul(products, eighth) # {}\n";
  expect_plans_agree(attention_text(70, 300, 32, scored) + statistics, "keys", 3);
}

TEST(Chains, TwoLayersWithAnActivationBetween) {
  expect_plans_agree(linear_text("f16", 140, 200, 24) + R"(v = input "v" f16[200, 40]
active = sigmoid(y)
left = view [140, 40, 200] active[i0, i2]
right = view [140, 40, 200] v[i2, i1]
terms = mul(left, right)
z = reduce sum terms axes[2]
output "z" z
)",
                     "gemm_chain", 4);
}

TEST(Attention, ThePlainPlanIsStillLegal) {
  expect_plans_agree(attention_text(5, 20, 16, "scores = mul(products, eighth) # {}\n"), "tiled", 3);
}

}  // namespace
}  // namespace warpsmith
