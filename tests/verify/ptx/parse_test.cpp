#include "verify/ptx/parse.h"

#include <gmock/gmock.h>

#include "ir/support/error.h"

namespace warpsmith::ptx {
namespace {

using Kind = Operand::Kind;

constexpr std::string_view kSample = R"(
.version 8.5
.target sm_90a, debug
.address_size 64
.func (.param .b32 out) twice(.param .b32 in);
.global .align 8 .u64 table[] = {generic(other)+8, 0xFF00(other), -1};
.extern .shared .align 1024 .b8 tiles[];
.visible .entry k(.param .u64 .ptr .global .align 1 p, .param .align 64 .b8 map[128]) .maxntid 128, 2 {
  .reg .b32 %r<4>, t;  /* two names */
  .loc 1 10 3
  .loc 2 99 1, function_name $L__info, inlined_at 1 10 3
  .loc 2 55 7, function_name $L__info+4, inlined_at 2 99 1
  { L: @!p ld.shared::cta .v2.f32 {a, _}, [tiles+-4*(1<<2)]; }
  shfl.sync.up.b32 t|p, 0f3F800000, 1.5e1, 017U, 0b11;
  call.uni (out), twice, (in);
}
.func (.param .b32 out) twice(.param .b32 in) { ret; }
.file 1 "main.cu", 0, 0
.section .debug_str { $L__info: .b8 95, 0 }
)";

TEST(Parse, Declarations) {
  Module module = parse(kSample, "sample.ptx");
  EXPECT_EQ(module.target, "sm_90a");
  EXPECT_EQ(module.files.at(1), "main.cu");
  const Variable& table = module.variables.at("table");
  ASSERT_EQ(table.bytes(), 24);
  EXPECT_EQ(table.initial[0].value.value, 8);
  EXPECT_EQ(table.initial[1].byte, 1);
  EXPECT_EQ(module.variables.at("tiles").elements, 0);
  ASSERT_EQ(module.functions.size(), 2);
  EXPECT_EQ(module.functions[0].instructions.size(), 1);
  const Function& kernel = module.functions[1];
  EXPECT_EQ(kernel.parameters[0].alignment, 8);
  EXPECT_EQ(kernel.parameters[1].alignment, 64);
  EXPECT_THAT(kernel.attributes.at("maxntid"), testing::ElementsAre(128, 2, 1));
}

TEST(Parse, Instructions) {
  Function kernel = parse(kSample, "sample.ptx").functions[1];
  const Instruction& load = kernel.instructions[0];
  EXPECT_EQ(load.opcode, "ld.shared::cta.v2.f32");
  EXPECT_TRUE(load.guard->negated);
  EXPECT_EQ(kernel.scopes[load.scope].labels.at("L"), 0);
  EXPECT_EQ(load.operands[1].items[0].value, -16);
  EXPECT_EQ(load.source.line, 10);
  EXPECT_EQ(load.innermost.line, 55);
  const auto& operands = kernel.instructions[1].operands;
  EXPECT_EQ(operands[0].kind, Kind::Pair);
  EXPECT_EQ(operands[1].kind, Kind::Float32);
  EXPECT_EQ(operands[2].value, 0x402e000000000000);
  EXPECT_EQ(operands[3].value, 15);
  EXPECT_EQ(operands[4].value, 3);
  EXPECT_EQ(kernel.instructions[2].operands[2].kind, Kind::List);
}

TEST(Parse, AcceptsAByteOrderMarkCrlfAndATerminator) {
  EXPECT_EQ(parse(std::string("\xEF\xBB\xBF.version 8.0\r\n.target sm_80\r\n") + '\0', "a").target, "sm_80");
}

TEST(Parse, ErrorsHaveALineAndColumn) {
  const std::pair<std::string, const char*> cases[] = {
      {"hello", "2:1: expected a function"},
      {".entry k() { add.s32 a, b c; }", "2:27: expected ';', found 'c'"},
      {".entry k() { mov.b32 a, 0f12; }", "2:25: '0f12' is not a number"},
      {".entry k() { mov.b32 a, 99999999999999999999; }", "2:25:"},
      {".entry k() { mov.b32 a, 1/0; }", "2:26: division by zero"},
      {".entry k() { L: L: }", "2:17: the label 'L' is defined twice"},
      {".entry k() {", "2:13: expected an instruction, but the text ends"},
      {".global .align 3 .b8 x;", "2:16: an alignment"},
      {".global .u8 x[1] = {1, 2};", "2:13: 'x' has more initial values"},
      {".global .u8 x[4294967296][4294967296];", "2:27: expected an integer from 0"},
      {"/* open", "2:1: this comment is never closed"},
      {"\x01", "2:1: unexpected byte 0x01"},
      {".entry k() " + std::string(100000, '{'), "nesting is deeper"},
      {".entry k() { mov.b32 a, " + std::string(100000, '('), "nesting is deeper"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { parse(".version 8.0\n" + test.first, "bad.ptx"); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(test.second)));
  }
  EXPECT_THROW(parse("", "empty.ptx"), InputError);
  EXPECT_THROW(parse(std::string(kMaxPtxBytes + 1, ' '), "huge.ptx"), InputError);
}

TEST(Parse, EveryTruncationParsesOrIsAnInputError) {
  int refused = 0;
  for (size_t length = 0; length < kSample.size(); ++length) {
    try {
      parse(std::string(kSample.substr(0, length)), "cut.ptx");
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("^cut.ptx:[0-9]+:[0-9]+: "));
      ++refused;
    }
  }
  EXPECT_GT(refused, kSample.size() / 2);
}

}  // namespace
}  // namespace warpsmith::ptx
