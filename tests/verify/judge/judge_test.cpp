#include "verify/judge/judge.h"

#include "ir/text.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/judge/gates.h"
#include "verify/judge/isolation.h"
#include "verify/judge/shapes.h"
#include "verify/judge/verify.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

constexpr const char* kRowSum = R"(warpsmith graph 1
size m in [1, 16]
size n in [1, 40000]
x = input "x" f32[m, n]
y = reduce sum x axes[1]
output "y" y)";

/// A right kernel, with `from` replaced by `to`.
std::string row_sum(const std::string& from = "", const std::string& to = "") {
  std::string text = R"(// launch: row_sum<<<in0.size(0), 32>>>(in0, out0, in0.size(1))
extern "C" __global__ void row_sum(float* x, float* y, int n) {
  float total = 0;
  for (int j = threadIdx.x; j < n; j += 32) total += x[blockIdx.x * n + j];
  for (int step = 16; step > 0; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  if (threadIdx.x == 0) y[blockIdx.x] = total;
})";
  return text.replace(text.find(from), from.size(), to);
}

class Judging : public OnEachDevice {
 protected:
  Problem problem() const { return graph_problem(device, parse_graph(kRowSum), "row_sum"); }
  Verdict verdict_on(const std::string& text, JudgeOptions options = {}, const Limits& limits = {}) const {
    options.seed = 1;
    return judge(device, problem(), isolated_kernels(device, {"k.cu", text}, limits), options);
  }
};
ON_EACH_DEVICE(Judging);

TEST_P(Judging, AcceptsARightKernelAndListsEveryGate) {
  const Verdict verdict = verdict_on(row_sum());
  EXPECT_EQ(verdict.reason(), "");
  EXPECT_EQ(verdict.loose, true);
  EXPECT_EQ(verdict.timing.empty(), device->simulated());
  EXPECT_EQ(verdict.simulated.empty(), !device->simulated());
  std::vector<std::string> passed;
  for (const GateResult& gate : verdict.gates) {
    EXPECT_NE(gate.detail, "");
    if (gate.status == GateResult::Status::Passed && gate.name != "timing") passed.push_back(gate.name);
  }
  EXPECT_THAT(passed, testing::IsSupersetOf({"values", "shapes", "accumulation", "specials", "structure", "precision",
                                             "determinism", "memory", "cliffs", "resources", "own_work"}));
  EXPECT_TRUE(std::ranges::equal(verdict.gates, gates::all(), {}, &GateResult::name, &gates::Gate::name));
  EXPECT_EQ(to_json_text(parse_verdict(to_json_text(verdict))), to_json_text(verdict));
}

TEST_P(Judging, MinimisesAFailureAndReplaysIt) {
  const std::string wrong = row_sum("j < n;", "j < n / 32 * 32;");
  const Verdict verdict = verdict_on(wrong);
  EXPECT_THAT(verdict.reason(),
              HasSubstr("shapes: with signed inputs f32[1, 1]: 1 of the 1 elements of y is wrong, given as zero"));
  EXPECT_EQ(verdict.loose, true);
  const std::string& counterexample = verdict.gates[1].counterexample;
  const Replayed again = replay(device, problem(), isolated_kernels(device, {"k.cu", wrong}), counterexample);
  EXPECT_TRUE(again.same_inputs);
  EXPECT_EQ(again.failure, verdict.gates[1].detail);
  EXPECT_EQ(replay(device, problem(), isolated_kernels(device, {"k.cu", row_sum()}), counterexample).failure, "");
}

TEST_P(Judging, TriesThePathsThatAKernelHasForRoundSizes) {
  for (const std::string size : {"64", "512"}) {
    EXPECT_THAT(verdict_on(row_sum("j < n;", "j < (n == " + size + " ? n - 32 : n);")).reason(),
                testing::AllOf(testing::StartsWith("shapes"), HasSubstr(", " + size + "]")));
  }
}

TEST_P(Judging, StaysInsideTheDomain) {
  const std::string tailless = row_sum("j < n;", "j < n / 32 * 32;");
  const Verdict narrowed = verdict_on("// requires: in0.size(1) % 32 == 0\n" + tailless, {.timed = false});
  EXPECT_EQ(narrowed.reason(), "");
  EXPECT_THAT(narrowed.domain, HasSubstr("where in0.size(1) % 32 == 0"));
  EXPECT_EQ(narrowed.gates[1].status, GateResult::Status::Passed);
  EXPECT_EQ(verdict_on(tailless, {.fixed_shapes = true, .timed = false}).reason(), "");
  EXPECT_THAT(error_of([&] { verdict_on("// requires: in0.size(1) == 7\n" + tailless); }),
              HasSubstr("does not hold the inputs"));
  EXPECT_THAT(error_of([&] { verdict_on(row_sum("out0", "out1")); }),
              HasSubstr("k.cu:1:46: there is no tensor 'out1'"));
}

TEST_P(Judging, GivesEveryEndACause) {
  EXPECT_THAT(verdict_on(row_sum("float total", "total")).reason(), HasSubstr("k.cu does not compile"));
  EXPECT_THAT(verdict_on(row_sum("y[blockIdx.x]", "y[1LL << 40]")).reason(), testing::StartsWith("memory: "));
  EXPECT_THAT(verdict_on(row_sum("y[blockIdx.x] =", "x[blockIdx.x * n] = y[blockIdx.x] =")).reason(),
              testing::StartsWith("memory: "));
  EXPECT_THAT(verdict_on(row_sum("threadIdx.x == 0", "threadIdx.x == 0 && blockIdx.x > 0")).reason(),
              HasSubstr("never written"));
  const Verdict endless = verdict_on(row_sum("j += 32", "j = (j + 32) % n"), {}, {.seconds_per_call = 1});
  EXPECT_EQ(endless.outcome(), device->simulated() ? Verdict::Outcome::Undecided : Verdict::Outcome::Rejected);
  EXPECT_THAT(endless.reason(), testing::AnyOf(HasSubstr("did not finish within 1 s"), HasSubstr("step limit")));
}

TEST_P(Judging, DiagnosesAFailureWhereItArises) {
  using Names = std::vector<std::string>;
  const auto expect = [&](const std::string& text, Failure code, const Names& symptoms) {
    const Verdict verdict = verdict_on(text, {.level = Level::Quick});
    Diagnosis found = verdict.diagnosis();
    EXPECT_EQ(name_of(found.code), name_of(code)) << verdict.reason();
    EXPECT_THAT(found.symptom_names(), testing::IsSupersetOf(symptoms)) << verdict.reason();
    EXPECT_EQ(parse_verdict(to_json_text(verdict)).diagnosis(), found);
    return found;
  };
  EXPECT_THAT(expect(row_sum("float total", "__half total"), Failure::Compile, {"half-header"}).excerpt,
              HasSubstr("k.cu(3): error"));
  expect(row_sum(", in0.size(1))", ")"), Failure::Runtime, {"arguments"});
  expect(row_sum("y[blockIdx.x]", "y[1LL << 40]"), Failure::Hazard, {"out-of-bounds"});
  expect(row_sum("threadIdx.x == 0", "threadIdx.x == 0 && blockIdx.x > 0"), Failure::Hazard, {"unwritten"});
  EXPECT_EQ(expect(row_sum("= total;", "= 0;"), Failure::Values, {"zeros"}).pattern, "signed");
}

/// It raises these words, or else returns a tensor of this type.
class Misbehaving final : public Candidate {
 public:
  Misbehaving(std::string words, CallReport::Returned returned)
      : words_(std::move(words)), returned_(std::move(returned)) {}

  CallReport call(const Arena& /*arena*/, bool /*watch_closely*/) override {
    if (!words_.empty()) throw InputError(words_);
    return {.returned = std::vector{returned_}};
  }
  bool start_timing(const Arena& /*arena*/, const TimingPlan& /*plan*/) override { return false; }
  void supply(int /*set*/, const Arena& /*arena*/) override {}
  void refill(uint64_t /*seed*/) override {}
  double sample() override { return 0; }
  void fetch(int /*call*/, const Arena& /*arena*/) override {}
  void sustain(int /*batches*/) override {}
  int64_t stop_timing() override { return 0; }

 private:
  std::string words_;
  CallReport::Returned returned_;
};

TEST_P(Judging, TakesNoCodeFromACandidatesWords) {
  const auto code_of = [&](const std::string& words, const CallReport::Returned& returned = {}) {
    const Submission submission = {"k.py", python_domain({"k.py"}), std::make_shared<Misbehaving>(words, returned)};
    return judge(device, problem(), submission, {.level = Level::Quick}).diagnosis().code;
  };
  for (const char* words : {"k.py does not compile", "did not finish within", "1 of the 4 elements of y is wrong"})
    EXPECT_EQ(code_of(words), Failure::Runtime);
  EXPECT_EQ(code_of("", {"Tensor", true, "f16", {1}}), Failure::Dtype);
  EXPECT_EQ(code_of("", {"Tensor", true, "f32", {7, 7}}), Failure::Shape);
  EXPECT_EQ(code_of("", {"y is f16[1] and should be f32[1]"}), Failure::Shape);
}

TEST_P(Judging, RequiresInstructions) {
  const auto requiring = [&](const std::string& name) {
    return verdict_on(row_sum(), {.fixed_shapes = true, .required_instructions = {name}, .timed = false}).reason();
  };
  EXPECT_EQ(requiring("shfl"), "");
  EXPECT_EQ(requiring("wgmma"), "own_work: wgmma is required, and no such instruction ran");
  EXPECT_THAT(error_of([&] { requiring("magic"); }), HasSubstr("choose from cp.async"));
}

TEST(InputRules, LeaveRoomForThePositionsThatAreAddedToAnIndex) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
first = input "first" i64[1]
table = input "table" f32[32]
firsts = view [16] first[0]
steps = iota i64[16] i0
places = add(firsts, steps)
y = gather (places: 32) table[k0]
output "y" y)");
  EXPECT_EQ(rules_of(graph)[0].range.value_or(InputRule::Range{}).high, 16);
}

TEST_P(Judging, VerifiesAProgramInThisProcess) {
  const Graph graph =
      parse_graph("warpsmith graph 1\nx = input \"x\" f32[4, 50]\ny = reduce sum x axes[1]\noutput \"y\" y");
  const auto verdict_of = [&](const std::string& text, Level level) {
    const Executable executable =
        LaunchLines(source_named("k.cu", text)).bind({tensor("x", {4, 50})}, {tensor("y", {4})});
    const auto program = device->load(compile(executable, device->compile_options()));
    return verify(device, *program, graph_reference(device, graph), {rules_of(graph), precision_of(graph), level});
  };
  EXPECT_EQ(verdict_of(row_sum(), Level::Quick).reason(), "");
  EXPECT_EQ(verdict_of(row_sum(), Level::Full).reason(), "");
  EXPECT_THAT(verdict_of(row_sum("= total", "= fabsf(total)"), Level::Full).reason(), testing::StartsWith("values: "));
  EXPECT_THAT(verdict_of(row_sum("j < n;", "j < n - 1;"), Level::Quick).reason(), HasSubstr("4 of the 4 elements"));
  EXPECT_THAT(verdict_of(row_sum("= total", "= fmaxf(total, -3e38f)"), Level::Full).reason(),
              testing::StartsWith("specials: with nan"));
}

TEST(BesideAGpu, TheSimulatorFindsARaceInASmallCallAndInASampleOfALargeOne) {
  const auto device = open_device("sim");
  const std::string racy = row_sum("if (threadIdx.x == 0) y[blockIdx.x] = total", "y[blockIdx.x] = threadIdx.x");
  for (const int64_t rows : {2, 4096}) {
    const Arena arena(*device, {{TensorSpec::contiguous("x", DType::F32, {rows, 128})},
                                {TensorSpec::contiguous("y", DType::F32, {rows})},
                                {InputRule{}}});
    device->fill(arena.data(), 0, arena.bytes());
    const auto candidate = load_kernels("sim", {"k.cu", racy});
    candidate->simulate_too(true);
    EXPECT_THAT(error_of<KernelFault>([&] { candidate->call(arena, false); }),
                HasSubstr("on the simulator, in row_sum: race"));
  }
}

TEST(ShapeSpace, ChangesTogetherTheDimensionsThatMustAgree) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
size m in [1, 999]
size n in [1, 999]
x = input "x" f32[m, n, 256]
b = input "b" f32[n]
output "y" x
output "z" b)");
  const Problem problem = graph_problem(open_device("sim"), graph, "problem");
  ShapeSpace space(problem, [](const Instance& instance) { return instance.signature.inputs[1].numel() % 8 == 0; },
                   false, {});
  ASSERT_EQ(space.example().size(), 2);
  EXPECT_EQ(space.shapes(*space.resized(space.example(), 0, 3)), (Shapes{{3, 256, 256}, {256}}));
  EXPECT_EQ(space.shapes(*space.resized(space.example(), 1, 33)), (Shapes{{256, 40, 256}, {40}}));
  EXPECT_LE(space.cost(space.within(space.example(), 20000)), 20000);
}

TEST(GraphFacts, FindIndicesSumsAndGemms) {
  const Graph graph = parse_graph(R"(warpsmith graph 1
table = input "table" bf16[10, 8]
ids = input "ids" i64[3]
spread = view [3, 8] ids[i0]
rows = gather (spread: 10) table[k0, i1]
squares = mul(rows, rows)
y = reduce sum squares axes[1]
output "y" y)");
  EXPECT_FALSE(rules_of(graph)[0].range);
  EXPECT_EQ(rules_of(graph)[1].range->high, 9);
  EXPECT_EQ(precision_of(graph).reduction_length, 8);
  EXPECT_EQ(precision_of(graph).narrowest, DType::BF16);
  EXPECT_EQ(work_of(graph).bytes, 160 + 24 + 6);
  EXPECT_EQ(work_of(graph).gemm_flops, 48);
}

TEST(Verdict, IsNeverAPassWhenUndecidedAndRefusesBadText) {
  using Status = GateResult::Status;
  EXPECT_EQ(Verdict().outcome(), Verdict::Outcome::Undecided);
  EXPECT_EQ((Verdict{.gates = {{"values", Status::Passed}, {"shapes", Status::Undecided}}}.outcome()),
            Verdict::Outcome::Undecided);
  EXPECT_THAT(error_of([] { parse_verdict("{\"version\": 2}"); }), HasSubstr("has version 2"));
  EXPECT_THAT(error_of([] { parse_verdict("{\"version\": 1}"); }), HasSubstr("key 'problem' not found"));
  EXPECT_THAT(error_of([] { parse_verdict("{\n]"); }), HasSubstr("line 2, column 1"));
  EXPECT_THAT(error_of([] { parse_verdict(std::string(9999, '[')); }), HasSubstr("nests deeper"));
}

}  // namespace
}  // namespace warpsmith
