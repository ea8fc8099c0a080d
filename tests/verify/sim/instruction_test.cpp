// Single instructions at their edges. The expected bits follow from the PTX manual.
#include <bit>
#include <cfenv>
#include <cmath>
#include <random>

#include "verify/sim/harness.h"
#include "verify/sim/isa/floats.h"

namespace warpsmith::sim {
namespace {

using Results = std::initializer_list<std::pair<const char*, uint64_t>>;

/// Each snippet leaves its result in one of %h0, %r0, %rd0 and %p0.
void expect_results(Results results) {
  for (auto [code, expected] : results) {
    Module module = ptx_kernel(std::string("mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %rd0, 0; mov.pred %p0, 0;") + code +
                               "; cvt.u64.u16 %rd10, %h0; cvt.u64.u32 %rd11, %r0; selp.u64 %rd12, 1, 0, %p0;"
                               "or.b64 %rd0, %rd0, %rd10; or.b64 %rd0, %rd0, %rd11; or.b64 %rd0, %rd0, %rd12;"
                               "st.global.u64 [%rd15], %rd0;");
    Call call(module, "k", 1, 1);
    uint64_t* result = call.buffer(std::vector<uint64_t>(4, 0x8899aabbccddeeff));
    call.run_clean();
    EXPECT_EQ(*result, expected) << code << " gives 0x" << std::hex << *result;
  }
}

TEST(Instructions, Integers) {
  expect_results({
      {"add.sat.s32 %r0, 0x7fffffff, 5", 0x7fffffff},
      {"sub.sat.s32 %r0, 0x80000000, 1", 0x80000000},
      {"add.u16x2 %r0, 0x0001ffff, 0x00010002", 0x00020001},
      {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
      {"mul.hi.u64 %rd0, -1, -1", 0xfffffffffffffffe},
      {"mul.hi.s64 %rd0, -1, -1", 0},
      {"mul.wide.s16 %r0, -2, 0x7fff", 0xffff0002},
      {"mad.wide.s32 %rd0, -2, 3, 1", static_cast<uint64_t>(-5)},
      {"mad.hi.sat.s32 %r0, 0x40000000, 0x40000000, 0x7fffffff", 0x7fffffff},
      {"mul24.lo.s32 %r0, 0x01ffffff, 2", 0xfffffffe},
      {"mad24.hi.u32 %r0, 0xffffff, 0xffffff, 1", 0xfffffe01},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"div.s64 %rd0, 0x8000000000000000, -1", 0x8000000000000000},
      {"div.u64 %rd0, -1, 2", 0x7fffffffffffffff},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"min.s16 %h0, -1, 1", 0xffff},
      {"max.u32 %r0, -1, 1", 0xffffffff},
      {"min.relu.s32 %r0, -4, 9", 0},
      {"abs.s32 %r0, 0x80000000", 0x80000000},
      {"sad.s32 %r0, -3, 4, 10", 17},
      {"dp4a.s32.u32 %r0, 0x01ff0102, 0x0aff0304, 1000", 1000 + 10 - 255 + 3 + 8},
      {"dp2a.hi.s32.s32 %r0, 0xffff0002, 0x03040000, 0", 5},
      {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0", 6},
      {"sub.cc.u64 %rd1, 0, 1; subc.u64 %rd0, 5, 1", 3},
      {"mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0", 0xffffffff},
  });
}

TEST(Instructions, Bits) {
  expect_results({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 40", 0xffffffff},
      {"shr.s16 %h0, 0x8000, 3", 0xf000},
      {"add.u16 %h1, 0xffff, 3; shr.u16 %h0, %h1, 1", 1},
      {"shf.l.wrap.b32 %r0, 0x80000001, 0x80000001, 33", 3},
      {"shf.r.clamp.b32 %r0, 1, 2, 99", 2},
      {"bfe.s32 %r0, 0xf00, 8, 4", 0xffffffff},
      {"bfe.s32 %r0, 0x80000000, 40, 1", 0xffffffff},
      {"bfe.u64 %rd0, 0xab00000000000000, 56, 20", 0xab},
      {"bfi.b32 %r0, 0xff, 0x12345678, 28, 8", 0xf2345678},
      {"bfind.s32 %r0, -1", 0xffffffff},
      {"bfind.shiftamt.u64 %r0, 4", 61},
      {"clz.b32 %r0, 0", 32},
      {"popc.b64 %r0, -1", 64},
      {"brev.b32 %r0, 6", 0x60000000},
      {"fns.b32 %r0, 0xaaaaaaaa, 3, 2", 5},
      {"fns.b32 %r0, 0xaaaaaaaa, 2, -1", 1},
      {"szext.clamp.s32 %r0, 0x80, 8", 0xffffff80},
      {"bmsk.wrap.b32 %r0, 30, 4", 0xc0000000},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, (0xf0 & 0xcc) | 0xaa", 0xea},
      {"lop3.or.b32 _|%p0, 1, 2, 4, 0x80, 1", 1},
      {"prmt.b32 %r0, 0x33221100, 0x77668544, 0xd730", 0xff773300},
      {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1", 0x66770011},
      {"cnot.b32 %r0, 0", 1},
      {"mov.b64 %rd0, {1, 2, 3, 4}", 0x0004000300020001},
      {"mov.b32 {_, %h0}, 0x12345678", 0x1234},
      {"{ .reg .b128 q; mov.b128 q, {1, 0x200000003}; mov.b128 {%rd1, %rd0}, q; }", 0x200000003},
  });
}

TEST(Instructions, Floats) {
  expect_results({
      {"add.rp.f32 %r0, 0f3f800000, 0f00000001", 0x3f800001},
      {"add.rm.f32 %r0, 1.0, -1.0", 0x80000000},
      {"mul.rz.f32 %r0, 0f7f000000, 4.0", 0x7f7fffff},
      {"add.ftz.f32 %r0, 0f80000001, 0f80000000", 0x80000000},
      {"mul.ftz.f32 %r0, 0f3f7fffff, 0f00800000", 0},
      {"add.sat.f32 %r0, 0f7fc00000, 1.0", 0},
      {"sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fffffff},
      {"fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002", 0x28800000},
      {"fma.rm.f32 %r0, 0f3f800001, 0fbf800001, 0.0", 0xbf800003},
      {"div.rz.f64 %rd0, 1.0, 10.0", 0x3fb9999999999999},
      {"div.approx.f32 %r0, 0f7f000000, 0f7f000000", 0},
      {"sqrt.rp.f32 %r0, 2.0", 0x3fb504f4},
      {"rcp.approx.ftz.f64 %rd0, 3.0", 0x3fd5555500000000},
      {"ex2.approx.ftz.f32 %r0, -130.0", 0},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 0f7fc00000, -2.0", 0xc0000000},
      {"max.NaN.f32 %r0, 0f7fc00000, -2.0", 0x7fffffff},
      {"max.xorsign.abs.f32 %r0, 1.0, -2.0", 0xc0000000},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"testp.subnormal.f32 %p0, 0f00000001", 1},
      {"add.f16x2 %r0, 0x7bff3c00, 0x7bff1000", 0x7c003c00},
      {"fma.rn.relu.f16 %h0, 0x3c00, 0xbc00, 0", 0},
      // The product lies halfway between two values, and only a far smaller addend decides.
      {"fma.rn.bf16 %h0, 0x3f88, 0x3f88, 0x0080", 0x3f91},
      {"max.bf16x2 %r0, 0x7fc0bf80, 0x40003f80", 0x40003f80},
      {"setp.ltu.f32 %p0, 0f7fc00000, 1.0", 1},
      {"setp.ne.f64 %p0, 0d7ff8000000000000, 1.0", 0},
      {"setp.gt.f16x2 %p1|%p0, 0x3c000000, 0x00003c00", 1},
      {"setp.lo.and.u16 %p1|%p0, -1, 1, !%p0", 1},
      {"set.lt.f16x2.f16x2 %r0, 0x00003c00, 0x3c000000", 0x3c000000},
      {"set.eq.f32.s32 %r0, 3, 3", 0x3f800000},
      {"slct.u32.f32 %r0, 7, 8, 0f80000000", 7},
  });
}

TEST(Instructions, Conversions) {
  expect_results({
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s64.f32 %rd0, -0.5", ~uint64_t{0}},
      {"cvt.rzi.u32.f32 %r0, -3.0", 0},
      {"cvt.rzi.s32.f32 %r0, 1e20", 0x7fffffff},
      {"cvt.rzi.s32.f32 %r0, 0f7fc00000", 0},
      {"cvt.rzi.s64.f32 %rd0, 0f7fc00000", 0x8000000000000000},
      {"cvt.rpi.f32.f32 %r0, -0.5", 0x80000000},
      {"cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5f000001},
      {"cvt.rz.f64.u64 %rd0, -1", 0x43efffffffffffff},
      {"cvt.rm.f32.s32 %r0, 0", 0},
      {"cvt.rm.f32.s32 %r0, -16777217", 0xcb800001},
      {"cvt.sat.s8.s32 %r0, -300", 0xffffff80},
      {"cvt.sat.u16.s64 %h0, -1", 0},
      {"cvt.s32.s8 %rd0, 0x80", 0xffffffffffffff80},
      {"cvt.rn.f16.f32 %h0, 65520.0", 0x7c00},
      {"cvt.rn.satfinite.f16.f32 %h0, 1e9", 0x7bff},
      {"cvt.rn.f16.f32 %h0, 0f33000001", 1},
      {"cvt.rn.bf16x2.f32 %r0, 0f3f818000, 0f3f808000", 0x3f823f80},
      {"cvt.rn.bf16.f32 %h0, 0fffc00000", 0x7fff},
      {"cvt.rp.ftz.f16.f32 %h0, 0f00000001", 1},
      {"cvt.rna.tf32.f32 %r0, 0f7f800001", 0x7f800000},
      {"cvt.rna.tf32.f32 %r0, 0f3f801000", 0x3f802000},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -0.001953125", 0x7e81},
      {"cvt.rn.satfinite.relu.e5m2x2.f16x2 %h0, 0x7c00bc00", 0x7b00},
      {"cvt.rn.f16x2.e4m3x2 %r0, 0x7f38", 0x7fff3c00},
      {"cvt.pack.sat.s8.s32.b32 %r0, 200, -200, 0xabcd", 0xabcd7f80},
  });
}

TEST(Instructions, MemoryAndControl) {
  expect_results({
      {"ld.global.s8 %rd0, [%rd15+1]", 0xffffffffffffffee},
      {"ld.global.nc.L1::no_allocate.L2::128B.v2.u16 {%h1, %h0}, [%rd15+8]", 0xccdd},
      {"createpolicy.fractional.L2::evict_first.b64 %rd1, 1.0; ld.global.L2::cache_hint.u32 %r0, [%rd15], %rd1",
       0xccddeeff},
      {".local .align 4 .b8 t[8]; cvta.local.u64 %rd1, t; st.u32 [%rd1+4], 9; ld.local.u32 %r0, [t+4]", 9},
      {".shared .u32 s; cvta.shared.u64 %rd1, s; isspacep.shared %p0, %rd1", 1},
      {"st.global.u32 [%rd15], 5; atom.global.inc.u32 %r1, [%rd15], 5; ld.global.u32 %r0, [%rd15]", 0},
      {"st.global.u32 [%rd15], 0; red.global.dec.u32 [%rd15], 5; ld.global.u32 %r0, [%rd15]", 5},
      {"atom.cas.b16 %h1, [%rd15], 0xeeff, 7; atom.exch.b32 %r0, [%rd15], 0", 0xccdd0007},
      {"st.u32 [%rd15], 0x3c004000; red.add.noftz.f16x2 [%rd15], 0x3c003c00; ld.u32 %r0, [%rd15]", 0x40004200},
      {"st.u64 [%rd15], 0; red.global.add.v2.f32 [%rd15], {1.0, 0f00000001}; ld.u64 %rd0, [%rd15]", 0x3f800000},
      {"T: .branchtargets A, B; brx.idx 1, T; A: add.u32 %r0, %r0, 1; B: add.u32 %r0, %r0, 2", 2},
      {".const .u32 c; cvta.const.u64 %rd1, c; isspacep.const %p0, %rd1", 1},
      {"elect.sync %r0|%p0, 1", 1},
  });
}

TEST(Instructions, DivergedLanesMeetAtDifferentShuffles) {
  Module module = ptx_kernel(
      "and.b32 %r1, %r15, 1; setp.eq.u32 %p0, %r1, 0; add.u32 %r2, %r15, 100; @%p0 bra EVEN;"
      "shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1; barrier.sync 0; bra DONE;"
      "EVEN: shfl.sync.bfly.b32 %r0, %r15, 1, 31, -1; barrier.sync 0;"
      "DONE: mad.wide.u32 %rd0, %r15, 4, %rd15; st.global.u32 [%rd0], %r0;");
  Call call(module, "k", 1, 64);
  auto* y = call.output<uint32_t>(64);
  call.run_clean();
  for (uint32_t t = 0; t < 64; ++t) EXPECT_EQ(y[t], t % 2 == 0 ? t + 101 : t - 1);
}

TEST(Floats, RoundingToFloatMatchesTheHostInEveryMode) {
  std::mt19937_64 random(1);
  for (auto [rounding, host] : {std::pair{Rounding::Nearest, FE_TONEAREST},
                                {Rounding::Zero, FE_TOWARDZERO},
                                {Rounding::Down, FE_DOWNWARD},
                                {Rounding::Up, FE_UPWARD}}) {
    for (int i = 0; i < 20000; ++i) {
      // Few significant bits make ties common.
      auto significand = static_cast<double>(static_cast<int64_t>(random()) >> (36 + i % 4));
      volatile double value = std::ldexp(significand, static_cast<int>(random() % 320) - 200);
      std::fesetround(host);
      volatile auto rounded = static_cast<float>(value);
      std::fesetround(FE_TONEAREST);
      ASSERT_EQ(float_bits(value, Type::F32, rounding), std::bit_cast<uint32_t>(float{rounded})) << value;
    }
  }
}

TEST(Floats, EveryNarrowValueSurvivesARoundTrip) {
  for (Type type : {Type::E4M3, Type::E5M2, Type::F16, Type::BF16}) {
    for (uint64_t bits = 0; bits >> bits_of(type) == 0; ++bits) {
      double value = float_value(bits, type);
      ASSERT_EQ(float_bits(value, type), std::isnan(value) ? (1U << (bits_of(type) - 1)) - 1 : bits);
    }
  }
  EXPECT_EQ(float_value(0x7e, Type::E4M3), 448);
  EXPECT_EQ(float_value(0x7b, Type::E5M2), 57344);
  EXPECT_EQ(float_value(1, Type::F16), 0x1p-24);
}

}  // namespace
}  // namespace warpsmith::sim
