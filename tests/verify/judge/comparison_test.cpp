#include "verify/judge/comparison.h"

#include <fmt/core.h>

#include <cmath>

#include "ir/text.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/judge/graph_facts.h"
#include "verify/judge/verify.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

/// Compares outputs that the test writes itself. On the simulator, the judge's own kernels do the comparing.
class Comparisons : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (GetParam() == "sim") device = open_simulator({.sweeps_as_kernels = true});
  }

  Comparison compared(const std::string& nodes, const std::vector<double>& x, const std::vector<double>& y,
                      Pattern pattern = Pattern::Signed, uint64_t seed = 0) {
    const Graph graph = parse_graph("warpsmith graph 1\n" + nodes);
    const Arena arena(*device, {{graph.spec(graph.inputs()[0])}, {graph.spec(graph.outputs()[0])}, rules_of(graph)});
    put(arena.signature().inputs[0], arena.writable_inputs()[0], x);
    put(arena.signature().outputs[0], arena.outputs()[0], y);
    return compare(arena, graph_reference(device, graph),
                   {.precision = precision_of(graph), .pattern = pattern, .seed = seed, .with_loose = true});
  }

  void put(const TensorSpec& spec, void* to, const std::vector<double>& values) {
    std::vector<char> bytes(spec.bytes());
    for (size_t i = 0; i < values.size(); ++i) write_real(spec.dtype, bytes.data(), i, values[i]);
    device->upload(to, bytes.data(), spec.bytes());
  }
};
ON_EACH_DEVICE(Comparisons);

constexpr const char* kNegate = "x = input \"x\" f32[2, 3]\ny = neg(x)\noutput \"y\" y";

TEST_P(Comparisons, ACopyFromOneGuardZoneToAnotherShows) {
  const TensorSpec x = TensorSpec::contiguous("x", DType::U8, {4});
  const Arena arena(*device, {{x}, {TensorSpec::contiguous("y", DType::U8, {4})}});
  for (const uint8_t poison : {0xff, 0x5a}) {
    arena.poison(poison);
    EXPECT_EQ(arena.broken_guard(poison), std::nullopt);
    device->copy(arena.outputs()[0], arena.inputs()[0], 5);
    EXPECT_EQ(arena.broken_guard(poison), "0 bytes past the end of y");
  }
}

TEST_P(Comparisons, UnderflowMustExplainEveryError) {
  const auto errors = [&](const std::string& type, const std::vector<double>& x, const std::vector<double>& y) {
    const Comparison found =
        compared("x = input \"x\" " + type + "[2]\ny = neg(x)\noutput \"y\" y", x, y, Pattern::Subnormal);
    EXPECT_NE(found.mismatch, "");
    return std::pair(found.only_underflow, found.only_float32_underflow);
  };
  EXPECT_EQ(errors("f32", {1e-39, 2e-39}, {0, 0}), std::pair(true, true));
  EXPECT_EQ(errors("f32", {1e-39, 2e-39}, {0, NAN}), std::pair(false, false));
  EXPECT_EQ(errors("f32", {1e-39, 2e-39}, {0, 1e-30}), std::pair(false, false));
  EXPECT_EQ(errors("f16", {1e-5, 2e-5}, {0, 0}), std::pair(true, false));
}

TEST(Lending, LeavesTheLargestInputsWhereTheyLie) {
  const auto mebibytes = [](int64_t count) { return TensorSpec::contiguous("x", DType::U8, {count << 20}); };
  const std::vector<TensorSpec> inputs = {mebibytes(100), mebibytes(500), mebibytes(120), mebibytes(90)};
  EXPECT_THAT(inputs_to_lend(inputs, {true, true, true, true}), testing::ElementsAre(false, true, true, false));
  EXPECT_THAT(inputs_to_lend(inputs, {true, true, false, true}), testing::ElementsAre(true, true, false, false));

  const auto device = open_device("sim");
  const Memory weight = device->allocate(1 << 20);
  device->fill(weight.get(), 7, 1 << 20);
  const TensorSpec small = TensorSpec::contiguous("y", DType::U8, {4});
  const Arena arena(*device, {.inputs = {mebibytes(1), small},
                              .outputs = {small},
                              .rules = {{.data = weight.get()}, {}},
                              .lent = {true, false}});
  arena.poison(0xff);
  EXPECT_LT(arena.bytes(), 1 << 16);
  EXPECT_EQ(arena.inputs()[0], weight.get());
  EXPECT_EQ(*static_cast<uint8_t*>(weight.get()), 7);
  EXPECT_EQ(arena.broken_guard(0xff), std::nullopt);
}

TEST_P(Comparisons, FindAFewSuspectsAmongMany) {
  if (GetParam() == "sim") device = open_device("sim");
  std::vector<double> x(600000, 2.5);
  std::vector<double> y(x.size(), 2);
  // Rounding may take this one either way.
  x[400000] = 3 - 0x1p-22, y[400000] = 3;
  const std::string floor = "x = input \"x\" f32[600000]\ny = floor(x)\noutput \"y\" y";
  EXPECT_EQ(compared(floor, x, y).mismatch, "");
  y[599999] = 3;
  EXPECT_THAT(compared(floor, x, y).mismatch, HasSubstr("1 of the 600000 elements"));
}

TEST_P(Comparisons, HaveNoFixedAbsoluteTolerance) {
  const Comparison zeros = compared(kNegate, {1e-6, 2e-6, 3e-6, 4e-6, 5e-6, 6e-6}, {0, 0, 0, 0, 0, 0});
  EXPECT_THAT(zeros.mismatch, HasSubstr("6 of the 6 elements of y are wrong, given as zero; y[1,"));
  EXPECT_TRUE(zeros.loose);
  EXPECT_EQ(compared(kNegate, {1e9, 2, 3, 4, 5, 6}, {-1.0000002e9, -2, -3, -4, -5, -6}).mismatch, "");
}

TEST_P(Comparisons, LetNoElementWidenTheAllowanceOfAnother) {
  const std::string negate = "x = input \"x\" f32[200]\ny = neg(x)\noutput \"y\" y";
  for (const int huge : {1, 100, 198}) {
    std::vector<double> x(200, 0.75);
    std::fill_n(x.begin(), huge, 1e9);
    std::vector<double> y(200, -0.75);
    std::fill_n(y.begin(), huge, -1e9);
    EXPECT_EQ(compared(negate, x, y).mismatch, "");
    y.back() = -0.5;
    EXPECT_THAT(compared(negate, x, y).mismatch, HasSubstr("y[199] is -0.5 and should be -0.75")) << huge;
  }
  // A small element beside a large one may still have large terms of its own.
  const std::string sums = "x = input \"x\" f32[2, 2]\ny = reduce sum x axes[1]\noutput \"y\" y";
  EXPECT_EQ(compared(sums, {1e9, 3, 4000, -3999}, {1e9, 1.0005}).mismatch, "");
  EXPECT_NE(compared(sums, {1e9, 3, 0.25, 0.75}, {1e9, 1.25}).mismatch, "");
}

TEST_P(Comparisons, SayWhereAndFollowStrides) {
  EXPECT_THAT(compared(kNegate, {1, 2, 3, 4, 5, 6}, {-1, -2, 3, -4, -5, 6}).mismatch,
              HasSubstr("only in the last 1 of 3 along axis 1"));
  EXPECT_EQ(compared(std::string(kNegate) + " strides[1, 2]", {1, 2, 3, 4, 5, 6}, {-1, -4, -2, -5, -3, -6}).mismatch,
            "");
}

TEST_P(Comparisons, WantNanAndInfinityInTheirPlaces) {
  const std::vector<double> x = {NAN, INFINITY, -INFINITY, 1, 2, 3};
  EXPECT_EQ(compared(kNegate, x, {NAN, -INFINITY, INFINITY, -1, -2, -3}, Pattern::Nan).mismatch, "");
  for (const std::vector<double>& y : {std::vector<double>{0, -INFINITY, INFINITY, -1, -2, -3},
                                       {NAN, INFINITY, INFINITY, -1, -2, -3},
                                       {NAN, -3e38, INFINITY, -1, -2, -3},
                                       {NAN, -INFINITY, INFINITY, -1, -2, NAN}}) {
    EXPECT_THAT(compared(kNegate, x, y, Pattern::Nan).mismatch, HasSubstr("1 of the 6 elements"));
  }
}

TEST_P(Comparisons, ExcuseANanThatIsOnlyMultipliedByZero) {
  const std::string masked = "x = input \"x\" f32[2]\nm = iota f32[2] i0\ny = mul(x, m)\noutput \"y\" y";
  EXPECT_EQ(compared(masked, {NAN, 5}, {0, 5}, Pattern::Nan).mismatch, "");
  EXPECT_NE(compared(masked, {5, NAN}, {0, 0}, Pattern::Nan).mismatch, "");
}

TEST_P(Comparisons, ExcuseCancellationButNoMore) {
  const std::string sum = "x = input \"x\" f32[3]\ny = reduce sum x axes[0]\noutput \"y\" y";
  const Comparison rounded = compared(sum, {1e6, 0.01, -999999}, {1});
  EXPECT_EQ(rounded.mismatch, "");
  EXPECT_EQ(rounded.excused, 1);
  EXPECT_NE(compared(sum, {1e6, 0.01, -999999}, {100}).mismatch, "");
}

TEST_P(Comparisons, GiveARowWithOneCauseAsManyChancesAsOneElement) {
  const std::string spread = R"(x = input "x" f32[16, 3]
sums = reduce sum x axes[1]
y = view [16, 20] sums[i0]
output "y" y)";
  std::vector<double> x(48, 1);
  x[0] = 1e6;
  x[2] = -999999;
  // Only a move of the two large terms in one direction goes this far, which is every other one.
  std::vector<double> y(320, 3);
  std::fill_n(y.begin(), 20, 6);
  for (uint64_t seed = 1; seed <= 16; ++seed)
    EXPECT_EQ(compared(spread, x, y, Pattern::Signed, seed).mismatch, "") << seed;
  std::fill_n(y.begin(), 20, 100);
  EXPECT_NE(compared(spread, x, y).mismatch, "");
}

TEST_P(Comparisons, ExcuseNoiseOfTheRightSizeWhereTf32HidesTheSpread) {
  const auto differences = [](const char* sum) {
    return fmt::format(R"(x = input "x" f32[64, 2]
ones = iota f32[2] i0 * -2 + 1
signs = view [64, 2] ones[i1]
terms = mul(x, signs)
y = reduce sum terms axes[1] {}
output "y" y)",
                       sum);
  };
  std::vector<double> x(128);
  for (size_t n = 0; n < x.size(); ++n) x[n] = 4096 + std::sin(static_cast<double>(n));
  // A move changes an element by 20 at most, and by 8 on average.
  std::vector<double> y(64, 4);
  y[5] = 60;
  EXPECT_EQ(compared(differences("tf32"), x, y, Pattern::Offset).mismatch, "");
  EXPECT_THAT(compared(differences("tf32"), x, y).mismatch, HasSubstr("1 of the 64 elements"));
  EXPECT_THAT(compared(differences(""), x, y, Pattern::Offset).mismatch, HasSubstr("64 of the 64 elements"));
  for (const double wrong : {300.0, double{NAN}}) {
    y[5] = wrong;
    EXPECT_THAT(compared(differences("tf32"), x, y, Pattern::Offset).mismatch, HasSubstr("1 of the 64 elements"));
  }
}

TEST_P(Comparisons, ExcuseNearTiesButNotExactOnes) {
  const std::string best = "x = input \"x\" f32[3]\ny = reduce argmax.index x axes[0]\noutput \"y\" y";
  EXPECT_EQ(compared(best, {3, 3.0000003, 2}, {0}).mismatch, "");
  EXPECT_NE(compared(best, {3, 3, 2}, {1}).mismatch, "");
  EXPECT_NE(compared(best, {3, 3.01, 2}, {0}).mismatch, "");
}

TEST_P(Comparisons, RefuseAReferenceThatLeavesElementsOut) {
  const Arena arena(*device, {{}, {tensor("y", {4})}});
  const Reference silent = [](InputPointers /*inputs*/, const ReferenceRequest& /*request*/,
                              const ExpectedSink& /*sink*/) {};
  EXPECT_EQ(error_of<Undecided>([&] { compare(arena, silent, {}); }), "the reference gave 0 of the 4 elements of y");
}

TEST_P(Comparisons, ReachBeyondTwoBillionElementsInPieces) {
  if (device->simulated()) GTEST_SKIP() << "too large for the simulator";
  constexpr int64_t kPiece = int64_t{1} << 26;
  constexpr int64_t kCount = 33 * kPiece;
  const Arena arena(*device, {{}, {tensor("y", {kCount}, DType::F16)}});
  const Memory zeros = device->allocate(8 * kPiece);
  device->fill(zeros.get(), 0, 8 * kPiece);
  const Reference reference = [&](InputPointers /*inputs*/, const ReferenceRequest& /*request*/,
                                  const ExpectedSink& sink) {
    for (int64_t first = 0; first < kCount; first += kPiece) sink({0, first, kPiece, zeros.get()});
  };
  arena.poison(0);
  EXPECT_EQ(compare(arena, reference, {}).mismatch, "");
  device->fill(static_cast<char*>(arena.outputs()[0]) + 2 * (kCount - 1), 0x3c, 2);
  EXPECT_THAT(compare(arena, reference, {}).mismatch, HasSubstr("y[2214592511] is 1.05"));
}

}  // namespace
}  // namespace warpsmith
