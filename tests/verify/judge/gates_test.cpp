#include <fmt/core.h>

#include <set>

#include "ir/text.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/judge/isolation.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

/// The kernels run in this process.
class Gates : public OnEachDevice {
 protected:
  Verdict verdict_on(const std::string& nodes, const std::string& text, JudgeOptions options = {},
                     const std::vector<Extents>& example = {}) const {
    options.seed = 1;
    options.timed = false;
    Problem problem = graph_problem(device, parse_graph("warpsmith graph 1\n" + nodes), "problem");
    if (!example.empty()) problem.example = example;
    const CandidateFile file = {"k.cu", text};
    return judge(device, problem, {"k.cu", kernel_domain(file), load_kernels(device->name(), file)}, options);
  }
};
ON_EACH_DEVICE(Gates);

TEST_P(Gates, CompareStateThatIsWrittenInPlaceOrAsAnOutput) {
  const std::string residual = R"(x = input "x" f32[64]
r = input "r" f32[64]
sum = add(x, r)
y = neg(sum)
output "y" y
output "r.new" sum)";
  const auto reason = [&](const char* state, const char* body) {
    return verdict_on(residual, fmt::format(R"(// launch: k<<<1, 64>>>(in0, in1, out0, {})
__global__ void k(float* x, const float* r, float* y, float* state) {{
  const int i = threadIdx.x;
  y[i] = -(x[i] + r[i]);
  {};
}})",
                                            state, body))
        .reason();
  };
  EXPECT_EQ(reason("in1", "state[i] = -y[i]"), "");
  EXPECT_EQ(reason("out1", "state[i] = -y[i]"), "");
  EXPECT_THAT(reason("in1", ""), HasSubstr("64 of the 64 elements of r.new are wrong"));
  EXPECT_THAT(reason("in1", "state[i] = x[i] = -y[i]"), StartsWith("memory: "));
}

constexpr const char* kDouble = R"(size m in [1, 4000000000]
size n in [1, 4000000]
x = input "x" f32[m, n]
y = add(x, x)
output "y" y)";

std::string doubling(const std::string& grid, const std::string& index, const std::string& size = "long") {
  return fmt::format(R"(// launch: k<<<{}, 256>>>(in0, out0, in0.numel())
__global__ void k(const float* x, float* y, {} n) {{
  const auto i = {};
  if (i < n) y[i] = 2 * x[i];
}})",
                     grid, size, index);
}

constexpr const char* kAllBlocks = "ceil_div(in0.numel(), 256)";
constexpr const char* kWideIndex = "blockIdx.x * 256L + threadIdx.x";
constexpr const char* kNarrowIndex = "int(blockIdx.x * 256 + threadIdx.x)";

TEST_P(Gates, TrySizesPastTheCliffs) {
  const auto on = [&](const std::string& text) { return verdict_on(kDouble, text, {}, {{1, 64}}); };
  const Verdict wide = on(doubling(kAllBlocks, kWideIndex));
  EXPECT_EQ(wide.reason(), "");
  EXPECT_THAT(wide.domain, testing::Not(HasSubstr("2^31")));
  const Verdict narrow = on(doubling(kAllBlocks, kNarrowIndex, "int"));
  EXPECT_EQ(narrow.reason(), "");
  EXPECT_THAT(narrow.domain, HasSubstr("with fewer than 2^31 elements"));
  EXPECT_THAT(on(doubling(kAllBlocks, kNarrowIndex)).reason(), HasSubstr("out-of-bounds"));
  EXPECT_THAT(on(doubling("min(ceil_div(in0.numel(), 256), 4096)", kWideIndex)).reason(), HasSubstr("never written"));
  EXPECT_THAT(on(doubling("ceil_div(in0.size(1), 256)", kWideIndex)).reason(), HasSubstr("never written"));
  EXPECT_THAT(on(doubling("dim3(ceil_div(in0.size(1), 256), in0.size(0))",
                          "blockIdx.x * 256 + threadIdx.x < n / gridDim.y ? blockIdx.y * (n / gridDim.y) + blockIdx.x "
                          "* 256 + threadIdx.x : n"))
                  .reason(),
              testing::AllOf(StartsWith("cliffs: "), HasSubstr("65535")));
}

TEST_P(Gates, SampleAProblemThatIsTooLargeToSimulate) {
  if (!device->simulated()) GTEST_SKIP() << "a GPU runs all of it";
  const auto on = [&](const std::string& text, bool reduced = false) {
    return verdict_on(kDouble, text, {.level = Level::Quick, .reduced_shapes = reduced}, {{65536, 40000}});
  };
  const Verdict right = on(doubling(kAllBlocks, kWideIndex));
  EXPECT_EQ(right.reason(), "");
  EXPECT_THAT(right.simulated, HasSubstr("at its own shapes, 16 of its 10240000 blocks"));
  EXPECT_THAT(on(doubling(kAllBlocks, kNarrowIndex)).reason(), HasSubstr("f32[65536, 40000] whose rows repeat"));

  std::string wraps = doubling(kAllBlocks, kWideIndex);
  wraps.replace(wraps.find("x[i]"), 4, "x[i % (1 << 30)]");
  EXPECT_FALSE(on(wraps).accepted());
  const std::string twice = fmt::format("// launch: k<<<1, 256>>>(in0, out0, 0)\n{}", doubling(kAllBlocks, kWideIndex));
  EXPECT_EQ(on(twice).outcome(), Verdict::Outcome::Undecided);
  EXPECT_THAT(on(twice).reason(), HasSubstr("--shapes reduced"));
  EXPECT_THAT(on(twice, true).domain, HasSubstr("smaller than the problem's"));
  EXPECT_TRUE(on(twice, true).accepted());
}

std::vector<double> drawn(const TensorSpec& spec, const InputRule& rule, Pattern pattern, LineAxes axes = {}) {
  const auto host = open_device("sim");
  const Memory memory = host->allocate(spec.bytes());
  random_fill(*host, memory.get(), spec, rule, pattern, 3, axes);
  std::vector<double> values;
  for (int64_t i = 0; i < spec.numel(); ++i) values.push_back(read_real(spec.dtype, memory.get(), i));
  return values;
}

TEST(Patterns, RunAlongTheAxisThatIsAsked) {
  const std::vector<double> rising = drawn(tensor("x", {300, 2}), {}, Pattern::Rising, {0, 0});
  for (size_t i = 2; i < rising.size(); ++i) EXPECT_GT(rising[i], rising[i - 2]);
  EXPECT_GT(rising.back() - rising[1], 200);

  const std::vector<double> impulses = drawn(tensor("x", {1000}), {}, Pattern::Impulses);
  EXPECT_GE(std::min(impulses.front(), impulses.back()), 8);
  EXPECT_LE(std::ranges::count_if(impulses, [](double value) { return std::fabs(value) > 0.1; }), 5);

  const std::vector<double> masked = drawn(tensor("x", {2, 512}), {}, Pattern::Leading);
  EXPECT_EQ(std::ranges::count(masked, -INFINITY), 256 + 511);
  EXPECT_TRUE(std::isfinite(masked[511] + masked[1023]));
}

TEST(Patterns, KeepPermutationsAndSentinels) {
  for (const int64_t length : {1, 2, 7, 64, 1000}) {
    const InputRule rule = {.range = {{0, static_cast<double>(length - 1)}}, .distinct = length};
    const std::vector<double> rows = drawn(tensor("p", {2, length}, DType::I64), rule, Pattern::Clustered);
    for (const int64_t first : {int64_t{0}, length}) {
      const std::set<double> row(&rows[first], &rows[first] + length);
      EXPECT_EQ(std::ssize(row), length);
      EXPECT_EQ(*row.rbegin(), length - 1);
    }
    EXPECT_TRUE(length < 7 || !std::is_sorted(rows.begin(), rows.begin() + length));
  }
  const std::vector<double> labels =
      drawn(tensor("t", {4000}, DType::I64), {.range = {{0, 9}}, .sentinels = {{-100, 0.25}}}, Pattern::Signed);
  EXPECT_NEAR(std::ranges::count(labels, -100), 1000, 100);
  EXPECT_EQ(std::set(labels.begin(), labels.end()).size(), 11);
}

}  // namespace
}  // namespace warpsmith
