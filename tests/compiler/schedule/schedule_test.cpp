#include <gmock/gmock.h>

#include "compiler/schedule/cost.h"
#include "compiler/schedule/text.h"
#include "compiler/schedule/validate.h"

namespace warpsmith {
namespace {

const std::string kRowSum = R"(warpsmith schedule 1
input x f32[4, 256] as "layer.0.x"
output y f32[4]

kernel rows {
  note "a \"sum\""
  reads x f32[1024]
  writes y f32[4]
  grid(row: 4)
  threads(t: 64)
  registers(v: 4)
  run {
    total = state sum f32
    a = load x[row * 256 + t * 4 + v] vector(v: 4)
    squared = mul(a, a)
    accumulate total with squared over v
    combine total over t
    result = field total.value
    store y[row] = result if t < 1
  }
}

launch rows(x, y)
)";

const std::string kGemm = R"(warpsmith schedule 1
input a bf16[64, 256]
output c f32[64, 64]

kernel square {
  reads a bf16[16384]
  writes c f32[4096]
  shared tile bf16[8192] align 1024 swizzle 128
  map rows of a[0] sizes[256, 64] strides[1, 256] box[64, 64] swizzle 128
  pipeline ring stages 2 consumers 4
  grid()
  threads(group: 2, warp: 4, octet: 8, quad: 4)
  registers(eight: 8, half: 2, pair: 2)
  run {
    role group >= 1 {
      if warp * 32 + octet * 4 + quad < 1 {
        for n below 4 {
          acquire ring[n] bytes 8192
          tensor_load tile[n % 2 * 4096] = rows[n * 64, 0] fills ring[n]
        }
      }
    }
    role group < 1 {
      sum = state sum f32 each eight, half, pair
      for k below 4 {
        consume ring[k]
        group_mma sum with tile[k % 2 * 4096] by tile[k % 2 * 4096] depth 64
        await_mma for sum
        release ring[k]
      }
      result = field sum.value
      store c[warp * 1024 + half * 512 + octet * 64 + eight * 8 + quad * 2 + pair] = result vector(pair: 2)
    }
  }
}

launch square(a, c)
)";

std::string edited(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

void expect_refused(const std::string& text, const std::string& from, const std::string& to,
                    const std::string& message) {
  EXPECT_THAT([&] { validate(parse_schedule(edited(text, from, to), "s"), {}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr(message)))
      << to;
}

TEST(ScheduleText, ReadsBackWhatItPrints) {
  for (const std::string& text : {kRowSum, kGemm}) {
    EXPECT_EQ(validate(parse_schedule(text), {}).size(), 1);
    std::string windows = "\xEF\xBB\xBF";
    for (const char c : text) windows += c == '\n' ? "\r\n" : std::string(1, c);
    EXPECT_EQ(to_text(parse_schedule(to_text(parse_schedule(windows)))), to_text(parse_schedule(text)));
  }
  EXPECT_EQ(to_text(parse_schedule(kRowSum)), kRowSum);
}

TEST(ScheduleText, SyntaxErrorsGiveLineAndColumn) {
  expect_refused(kRowSum, "schedule 1", "schedule 2", "s:1:20: this schedule has format version 2");
  expect_refused(kRowSum, "mul(a, a)", "times(a, a)", "s:15:5: 'times' is not an operator or a statement");
  expect_refused(kRowSum, "t * 4", "lane * 4", "s:14:28: 'lane' is not an index variable here");
  expect_refused(kRowSum, "a = load", "load", "s:14:5: this statement gives a result");
  expect_refused(kRowSum, "f32[4, 256]", "f32[4000000000, 4000000000]", "at most 2^48 elements");
  std::string deep;
  for (int n = 0; n < 1000; ++n) deep += "if t < 1 {\n";
  expect_refused(kRowSum, "total = state", deep + "total = state", "nest");
}

TEST(Validator, RefusesIllegalWorkAtItsLine) {
  expect_refused(kRowSum, "t * 4 + v", "t * 4 + v + 4", "s:14:5: the offset reaches 1027, outside the 1024 elements");
  expect_refused(kRowSum, "row * 256", "row * 255", "its first offset may not be a multiple of 4");
  expect_refused(kRowSum, "t * 4 + v", "t + v * 64", "the offset does not step by 1 along v");
  expect_refused(kRowSum, "mul(a, a)", "mul(a, b)", "s:15:5: b is not defined before this line");
  expect_refused(kRowSum, "squared over v", "squared", "v must be reduced over, or be an axis of total");
  expect_refused(kRowSum, " if t < 1", "", "s:19:5: all of t would store to one element of y");
  expect_refused(kRowSum, "combine total over t", "if t < 5 {\ncombine total over t\n}",
                 "64 threads must reach a combine together");
  expect_refused(kRowSum, "mul(a, a)", "mul(a, a) paired v", "only f16 or bf16 values are paired");
  expect_refused(kRowSum, "mul(a, a)", "div(a, a) paired v", "only add, sub, mul and where work on pairs");
  expect_refused(kRowSum, "mul(a, a)", "unpack a bits 4 to f16 along v", "within an integer of up to 32 bits");
  expect_refused(kRowSum, "mul(a, a)", "unpack a bits 4 at t % 2 to f16 along v", "wholly unrolled, not by t");
  expect_refused(kRowSum, "total.value", "total.mean", "it has value");
  expect_refused(kRowSum, "threads(t: 64)", "threads(t: 48)", "must be a multiple of 32");
  expect_refused(kRowSum, "  grid", "  shared big f32[70000]\n  grid", "a block of the H100 has 232448");
  expect_refused(kRowSum, "launch rows(x, y)", "launch rows(y, x)", "s:23:1: x of rows: it needs f32[1024]");
  expect_refused(kRowSum, "launch rows(x, y)", "", "no launch writes the output y");
}

TEST(Validator, RefusesWrongPipelines) {
  expect_refused(kGemm, "bytes 8192", "bytes 16384", "16384 bytes are expected, and 8192 are loaded");
  expect_refused(kGemm, "bytes 8192", "bytes 4096", "s:19:11: at 'tensor_load");
  expect_refused(kGemm, "consumers 4", "consumers 8", "4 of its 8 consumers release it");
  expect_refused(kGemm, "        release ring[k]\n", "", "release it sooner, or add stages");
  expect_refused(kGemm, "for k below 4", "for k below 5", "the slot is never acquired");
  expect_refused(kGemm, "await_mma for sum", "await_mma", "an MMA may still be writing sum");
  expect_refused(kGemm, "quad < 1", "quad < 2", "one thread must run an acquire, but 2 do");
  expect_refused(kGemm, "role group < 1", "role warp < 1", "takes whole warpgroups");
  expect_refused(kGemm, "box[64, 64]", "box[32, 64]", "it must equal a swizzle");
  expect_refused(kGemm, "by tile[k % 2 * 4096]", "by tile[k % 2 * 4096 + 64]", "must be on multiples of 1024 bytes");
  EXPECT_THAT([] { validate(parse_schedule(kGemm), {.name = "A100", .capability = 80}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("needs sm_90a")));
}

TEST(CostModel, PrefersCoalescedLoads) {
  std::string large = edited(edited(kRowSum, "reads x f32[1024]", "reads x f32[256000000]"), "row: 4", "row: 62500");
  large = edited(edited(large, "writes y f32[4]", "writes y f32[62500]"), "t: 64", "t: 1024");
  const std::string scattered = edited(large, "row * 256 + t * 4 + v] vector(v: 4)", "row + t * 250000 + v * 62500]");
  large = edited(large, "row * 256", "row * 4096");
  const auto microseconds = [](const std::string& text) {
    return schedule::estimate(parse_schedule(text).kernels[0], {}).microseconds;
  };
  EXPECT_LT(2 * microseconds(large), microseconds(scattered));
}

}  // namespace
}  // namespace warpsmith
