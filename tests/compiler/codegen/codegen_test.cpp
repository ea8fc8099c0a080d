#include <gmock/gmock.h>

#include "compiler/codegen/helpers.h"
#include "compiler/codegen/legs.h"
#include "compiler/codegen/spelling.h"
#include "compiler/codegen/workspace.h"

namespace warpsmith::codegen {
namespace {

std::string spelled(const Index& index) {
  return expression(index, [](const std::string& name) { return name; });
}

TEST(Spelling, IndicesHave32BitsOnlyWhereThatIsProvedSafe) {
  const Index column = Index::axis("c", 1024);
  EXPECT_EQ(spelled(Index::axis("r", 1 << 20) * 1024 + column), "r * 1024 + c");
  EXPECT_EQ(spelled(Index::axis("r", 1 << 21) * 1024 + column), "r * 1024LL + ws::i64(c)");
  EXPECT_EQ(spelled((Index::axis("r", 1 << 22) * 1024 + column) % 1001), "ws::rem(r * 1024LL + ws::i64(c), 1001LL)");
  EXPECT_EQ(spelled((Index::axis("r", 9) - column) / 3), "ws::floor_quot<int>(r - c, 3)");
}

TEST(Spelling, NamesCannotClashWithTheLanguage) {
  EXPECT_EQ(cuda_name("weight"), "weight");
  for (const char* name : {"float", "threadIdx", "__global__", "NULL", "ws", "ws_shared", "ws_name_float"}) {
    EXPECT_EQ(cuda_name(name), std::string("ws_name_") + name);
  }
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

TEST(Legs, TheLaunchesThatWriteOneBufferStayTogether) {
  Executable executable = chain_of(3);
  executable.launches[1].written.push_back({BufferKind::Scratch, 0});
  const std::vector<Leg> legs = cut_into_legs(executable, {true, true, true}, 1);
  ASSERT_EQ(legs.size(), 2);
  EXPECT_EQ(legs[0].executable.launches.size(), 2);
}

TEST(Helpers, OnlyThoseThatAreCalledComeWithTheCode) {
  const std::string code =
      "ws::Sum<float> s[1]; ws::combine<1, 32, 32, ws::Block>(s); ws::approximate::exp(1); // ws::scan";
  const std::string text = codegen::with_helpers(code);
  EXPECT_TRUE(text.ends_with(code));
  for (const char* called : {"struct Sum {", " across_lanes(S state)", "namespace approximate {", "float exp2("})
    EXPECT_NE(text.find(called), std::string::npos) << called;
  for (const char* idle : {"Softmax", "struct Cluster", "void scan(", "float tanh(", "struct f16"})
    EXPECT_EQ(text.find(idle), std::string::npos) << idle;
}

}  // namespace
}  // namespace warpsmith::codegen
