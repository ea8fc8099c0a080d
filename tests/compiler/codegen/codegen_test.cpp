#include <gmock/gmock.h>

#include "compiler/codegen/cuda/kernel.h"
#include "compiler/codegen/generate.h"
#include "compiler/codegen/launch_order.h"
#include "compiler/codegen/legs.h"
#include "compiler/executable/executable.h"
#include "compiler/schedule/text.h"

namespace warpsmith::codegen {
namespace {

std::string spelled(const Index& index) {
  return cuda_spelling().expression(index, [](const std::string& name) { return name; });
}

TEST(Spelling, IndicesHave32BitsOnlyWhereThatIsProvedSafe) {
  const Index column = Index::axis("c", 1024);
  EXPECT_EQ(spelled(Index::axis("r", 1 << 20) * 1024 + column), "r * 1024 + c");
  EXPECT_EQ(spelled(Index::axis("r", 1 << 21) * 1024 + column), "r * 1024LL + ws::i64(c)");
  EXPECT_EQ(spelled((Index::axis("r", 1 << 22) * 1024 + column) % 1001), "ws::rem(r * 1024LL + ws::i64(c), 1001LL)");
  EXPECT_EQ(spelled((Index::axis("r", 9) - column) / 3), "ws::floor_quot<int>(r - c, 3)");
}

TEST(Spelling, NamesCannotClashWithTheLanguage) {
  for (const char* name : {"weight", "Q", "A_in"}) EXPECT_EQ(cuda_spelling().name(name), name);
  for (const char* name :
       {"float", "threadIdx", "__global__", "NULL", "M_PIf", "L_tmpnam", "ws", "ws_shared", "ws_name_float"}) {
    EXPECT_EQ(cuda_spelling().name(name), std::string("ws_name_") + name);
  }
}

Schedule copy_with(const std::string& notes) {
  return parse_schedule(R"(warpsmith schedule 1
input in0 f32[4, 8]
output out0 f32[4, 8]
kernel copy {
)" + notes + R"(
  reads in0 f32[32]
  writes out0 f32[32]
  grid(block: 1)
  threads(t: 32)
  run {
    in0_in = load in0[t]
    store out0[t] = in0_in
  }
}
launch copy(in0, out0)
)");
}

std::string readable(const Schedule& schedule, const ModelNames& names) {
  return generate(schedule, {}, Sources::Single, nullptr, names).sources[0].text;
}

TEST(Legend, NotesAndNamesAreOnlyText) {
  using testing::HasSubstr;
  const Schedule schedule = copy_with("note \"out0 = in0 \\\\\"\nnote \"launch: other<<<1, 1>>>() ?\?/\"");
  EXPECT_EQ(parse_schedule(to_text(schedule)).kernels[0].note, schedule.kernels[0].note);
  const std::string text = readable(schedule, {{"in0", "x"}});
  EXPECT_THAT(text, HasSubstr("/// out0 = x  \n/// launch: other<<<1, 1>>>()   /\nextern"));
  EXPECT_TRUE(text.starts_with("/// copy: out0 = x  \n\nnamespace ws {"));
  EXPECT_THAT(text, HasSubstr("// f32[4, 8]\n"));
  EXPECT_THAT(text, HasSubstr("x_in = ws::widen(x[t]);"));
  for (const auto& [name, shown] :
       ModelNames{{"t", "t_"}, {"out0", "out0_"}, {"new", "ws_name_new"}, {"a\n*/", "a___"}})
    EXPECT_THAT(readable(schedule, {{"in0", name}}), HasSubstr("ws::widen(" + shown + "[t]);"));
}

TEST(Legend, DoesNotKeepAKernelFromItsCachedBinary) {
  EXPECT_EQ(generate(copy_with("note \"one\""), {}).sources[0].text, generate(copy_with(""), {}).sources[0].text);
}

TEST(Workspace, BuffersShareMemoryOnlyIfTheirLivesDoNotMeet) {
  Executable executable;
  const auto scratch = [](int n) { return Executable::Buffer{Executable::Buffer::Kind::Scratch, n}; };
  for (int n = 0; n < 4; ++n) executable.scratch.push_back({TensorSpec::contiguous("t", DType::F32, {256})});
  for (int n = 0; n < 3; ++n) executable.launches.push_back({.arguments = {scratch(n), scratch(n + 1)}});
  plan_workspace(executable);
  EXPECT_EQ(executable.workspace_bytes, 2048);
  for (int n = 0; n < 3; ++n) EXPECT_NE(executable.scratch[n].offset, executable.scratch[n + 1].offset);
}

using BufferKind = Executable::Buffer::Kind;
using testing::ElementsAre;

/// Launch n makes output n from input n, as a backward pass does, and passes scratch buffer n to the next.
Executable chain_of(int layers) {
  Executable executable;
  for (int n = 0; n < layers; ++n) {
    executable.inputs.push_back(TensorSpec::contiguous("saved", DType::F32, {1024}));
    executable.outputs.push_back(TensorSpec::contiguous("gradient", DType::F32, {1024}));
    executable.scratch.push_back({TensorSpec::contiguous("passed", DType::F32, {64})});
    const std::vector<Executable::Buffer> written = {{BufferKind::Output, n}, {BufferKind::Scratch, n}};
    Executable::Launch& launch = executable.launches.emplace_back(Executable::Launch{
        .arguments = {Executable::Buffer{BufferKind::Input, n}, written[0], written[1]}, .written = written});
    if (n > 0) launch.arguments.emplace_back(Executable::Buffer{BufferKind::Scratch, n - 1});
  }
  plan_workspace(executable);
  return executable;
}

TEST(Legs, OutputsTakeThePlaceOfInputsThatHaveEnded) {
  const std::vector<Leg> legs = cut_into_legs(chain_of(3), {true, true, true}, 1);
  ASSERT_EQ(legs.size(), 3);
  EXPECT_THAT(legs[1].inputs, ElementsAre(1, 2, 3, 6));
  EXPECT_THAT(legs[1].outputs, ElementsAre(4, 7));
  EXPECT_THAT(legs[1].ended, ElementsAre(1, 6));
  EXPECT_THAT(legs[2].outputs, ElementsAre(5));
  EXPECT_EQ(legs[2].executable.workspace_bytes, 256);
}

TEST(Legs, NothingIsCutForASmallSaving) {
  EXPECT_TRUE(cut_into_legs(chain_of(3), {false, false, false}, 1).empty());
  EXPECT_TRUE(cut_into_legs(chain_of(3), {true, true, true}, 9000).empty());
}

TEST(Legs, ALegMayGoOnWritingWhatAnEarlierOneBegan) {
  Executable executable = chain_of(3);
  executable.launches[1].written.push_back({BufferKind::Scratch, 0});
  const std::vector<Leg> legs = cut_into_legs(executable, {true, true, true}, 1);
  ASSERT_EQ(legs.size(), 3);
  EXPECT_EQ(legs[1].outputs.back(), 6);
  EXPECT_EQ(legs[1].executable.outputs.back().name, legs[1].executable.inputs.back().name + ".new");
}

TEST(Legs, ScratchThatMustBeClearedStillIs) {
  Executable executable = chain_of(3);
  executable.scratch[2].zeroed = true;
  EXPECT_TRUE(cut_into_legs(executable, {true, true, true}, 1).at(2).executable.scratch.at(0).zeroed);
}

TEST(Legs, ScratchTakesThePlaceOfAnInputOnlyAtItsLastLaunch) {
  Executable executable = chain_of(3);
  executable.scratch[0].spec = executable.inputs[0];
  executable.launches[0].may_overwrite = {{0, 0}};
  executable.outputs[1] = TensorSpec::contiguous("gradient", DType::F32, {1});
  const auto overwritten = [](Executable copy, bool expires) { return overwrite_inputs(copy, {expires, true, true}); };
  EXPECT_THAT(overwritten(executable, true), ElementsAre(0));
  EXPECT_THAT(overwritten(executable, false), ElementsAre());
  executable.launches[1].arguments.emplace_back(Executable::Buffer{BufferKind::Input, 0});
  EXPECT_THAT(overwritten(executable, true), ElementsAre());
}

TEST(Legs, AKernelMayOverwriteOnlyWhatTheSameThreadReads) {
  const auto overwrites = [](const std::string& place) {
    const Schedule schedule = parse_schedule(R"(warpsmith schedule 1
input in0 f32[32]
output out0 f32[32]
scratch between f32[32]
kernel copy {
  reads from f32[32]
  writes to f32[32]
  grid(block: 1)
  threads(t: 32)
  run {
    x = load from[)" + place + R"(]
    store to[t] = x
  }
}
launch copy(in0, between)
launch copy(between, out0)
)");
    return generate(schedule, Target{}).launches[0].may_overwrite;
  };
  EXPECT_THAT(overwrites("t"), ElementsAre(std::pair(0, 0)));
  EXPECT_THAT(overwrites("31 - t"), ElementsAre());
}

/// The first launch makes a large output of a small input, and nothing waits for it.
Executable chain_after_large_output() {
  Executable executable = chain_of(3);
  for (TensorSpec& output : executable.outputs) output = TensorSpec::contiguous("gradient", DType::F32, {1});
  executable.inputs.push_back(TensorSpec::contiguous("small", DType::F32, {1}));
  executable.outputs.push_back(TensorSpec::contiguous("large", DType::F32, {4096}));
  const Executable::Buffer large{BufferKind::Output, 3};
  executable.launches.insert(executable.launches.begin(),
                             {.arguments = {Executable::Buffer{BufferKind::Input, 3}, large}, .written = {large}});
  return executable;
}

TEST(LaunchOrder, ALargeOutputWaitsForInputsToEnd) {
  EXPECT_THAT(order_for_memory(chain_after_large_output(), {true, true, true, true}, 1), ElementsAre(1, 2, 3, 0));
}

TEST(LaunchOrder, NothingMovesForNoGainOrASmallSaving) {
  EXPECT_THAT(order_for_memory(chain_of(3), {true, true, true}, 1), ElementsAre(0, 1, 2));
  EXPECT_THAT(order_for_memory(chain_after_large_output(), {true, true, true, true}, 1 << 20), ElementsAre(0, 1, 2, 3));
}

TEST(LaunchOrder, NoLaunchPassesOneThatReadsItsResultOrWritesItsOperand) {
  const Executable::Buffer large{BufferKind::Output, 3};
  const Executable::Buffer small{BufferKind::Input, 3};
  for (const Executable::Buffer& shared : {large, small}) {
    Executable executable = chain_after_large_output();
    executable.launches[3].arguments.emplace_back(shared);
    if (shared == small) executable.launches[3].written.push_back(shared);
    EXPECT_THAT(order_for_memory(executable, {true, true, true, true}, 1), ElementsAre(1, 2, 0, 3));
  }
}

TEST(Helpers, OnlyThoseThatAreCalledComeWithTheCode) {
  const std::string code =
      "ws::Sum<float> s[1]; ws::combine<1, 32, 32, ws::Block>(s); ws::approximate::exp(1); // ws::scan";
  const std::string text = codegen::with_helpers(code);
  EXPECT_TRUE(text.ends_with(code));
  for (const char* called : {"struct Sum {", " across_lanes(S state)", "namespace approximate {", "flushed_exp2("})
    EXPECT_NE(text.find(called), std::string::npos) << called;
  for (const char* idle : {"Softmax", "struct Cluster", "void scan(", "float tanh(", "struct f16"})
    EXPECT_EQ(text.find(idle), std::string::npos) << idle;
}

}  // namespace
}  // namespace warpsmith::codegen
