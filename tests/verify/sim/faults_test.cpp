// Bad kernels, bad launches and limits.
#include "ir/support/error.h"
#include "verify/sim/harness.h"
#include "verify/sim/machine/ranges.h"

namespace warpsmith::sim {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kVariables =
    ".shared .align 16 .b8 s[256]; .shared .align 8 .b8 m[8]; .const .u32 c = 1; .global .u32 g; .extern .shared .b8 "
    "dynamic[];";

Report run_body(const std::string& body, uint32_t blocks = 1, uint32_t threads = 64, const Options& options = {}) {
  Module module = ptx_kernel("setp.lt.u32 %p1, %r15, 16; setp.lt.u32 %p2, %r15, 32; setp.eq.u32 %p3, %r15, 0;\n" + body,
                             kVariables);
  Call call(module, "k", blocks, threads);
  call.options = options;
  call.output<uint32_t>(64);
  return call.run();
}

TEST(Faults, EachKindIsReported) {
  const std::pair<const char*, const char*> cases[] = {
      {"ld.shared.u32 %r0, [s+256];",
       "out-of-bounds: a read of 4 bytes is outside the 256 bytes that are there, at shared s+256"},
      {"st.shared.u8 [dynamic], 1;", "out-of-bounds"},
      {"ld.global.u32 %r0, [0];", "is in no allocation, at 0x0"},
      {".local .u32 l; st.local.u32 [l+64], 1;", "at local memory+64"},
      {"ld.param.u64 %rd0, [data+8];", "at parameters+8"},
      {"mov.u32 %r0, s; mapa.shared::cluster.u32 %r0, %r0, 1; ld.shared::cluster.u32 %r0, [%r0];",
       "none of the cluster's 1 blocks"},
      {"ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%rd15+8];", "misaligned"},
      {"st.u32 [c], 2;", "read-only"},
      {"ld.shared.u32 %r0, [s];", "uninitialised"},
      {"@%p3 st.global.u16 [%rd15], 1; bar.sync 0; ld.global.u32 %r0, [%rd15];", "nothing has written, at buffer0+2"},
      {"@%p3 trap;", "trap"},
      {"@%p1 st.shared.u32 [s], %r15;", "__syncwarp()"},
      {"@%p3 st.volatile.shared.u32 [s], 1; @%p1 ld.volatile.shared.u32 %r0, [s];", "race"},
      {"@%p3 st.shared.u32 [s], 0; atom.shared.add.u32 %r0, [s], 1;", "race"},
      {"atom.add.u32 %r0, [g], 1; setp.eq.u32 %p0, %r15, 63; @%p0 ld.u32 %r1, [g];", "race"},
      {"@%p3 st.shared.u32 [s], 1; shfl.sync.idx.b32 %r1, 0, 0, 31, -1; @%p1 ld.shared.u32 %r0, [s];", "race"},
      {"@%p3 st.global.u32 [g], 1; bar.sync 0; ld.global.nc.u32 %r0, [g];", "the read-only cache may not see"},
      {"@%p1 bra L; bar.sync 0; ret; L: bar.sync 0;", "barrier-misuse: a warp has diverged"},
      {"@%p2 bar.sync 0;\nbar.sync 0;", "meet at different barriers"},
      {"@%p2 bar.sync 1; @!%p2 bar.sync 2;", "deadlock"},
      {"bar.sync 16;", "barriers 0 to 15"},
      {"bar.warp.sync 1;", "not in its own member mask"},
      {"barrier.cluster.wait;", "without having arrived"},
      {"mbarrier.arrive.shared.b64 _, [m];", "not initialised"},
      {"@%p3 mbarrier.init.shared.b64 [m], 64; mbarrier.arrive.shared.b64 _, [m];", "race"},
      {"@!%p3 ret; mbarrier.init.shared.b64 [m], 1; st.shared.u32 [m], 0; mbarrier.arrive.shared.b64 _, [m];",
       "overwritten"},
      {"@%p3 mbarrier.init.shared.b64 [m], 65; bar.sync 0; mbarrier.arrive.shared.b64 %rd0, [m];"
       "L: mbarrier.test_wait.shared.b64 %p0, [m], %rd0; @!%p0 bra L;",
       "has 64 of 65 arrivals"},
      {"@%p3 mbarrier.init.shared.b64 [m], 1; bar.sync 0; @%p3 mbarrier.arrive.shared.b64 _, [m];"
       "@%p3 mbarrier.try_wait.parity.shared.b64 %p0, [m], 0; @%p3 mbarrier.arrive.shared.b64 _, [m];"
       "L: mbarrier.try_wait.parity.shared.b64 %p0, [m], 1; @!%p0 bra L;",
       "would also pass before phase 0 has ended"},
      {"L: ld.volatile.global.u32 %r0, [g]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;", "a change that never comes"},
      {"@%p3 cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd15, {0}], [s];", "its tensor map is not valid"},
  };
  for (auto [body, text] : cases) EXPECT_THAT(findings_text(run_body(body)), HasSubstr(text)) << body;
}

TEST(Faults, HarmlessIdiomsRaiseNothing) {
  for (const char* body : {
           "st.shared.u32 [s], 7; st.global.u32 [%rd15], 7; ld.shared.u32 %r0, [s]; ld.global.u32 %r0, [%rd15];",
           "mov.u32 %r0, s; add.u32 %r0, %r0, %r15; st.shared.u8 [%r0], %r15; ld.shared.u8 %r1, [%r0];",
           "@%p3 st.shared.u32 [s], 1; @%p1 ret; bar.sync 0; ld.shared.u32 %r0, [s];",
           "@%p3 mbarrier.init.shared.b64 [m], 1; bar.sync 0; @%p3 cp.async.ca.shared.global [s], [g], 4;"
           "@%p3 cp.async.mbarrier.arrive.noinc.shared.b64 [m]; L: mbarrier.try_wait.parity.shared.b64 %p0, [m], 0; "
           "@!%p0 bra L;"
           "ld.shared.u32 %r0, [s];",
           // The last block resets the counter, which it has seen every atomic reach.
           "@!%p3 ret; atom.add.u32 %r0, [g], 1; setp.eq.u32 %p0, %r0, 39; @%p0 st.u32 [g], 0;",
           "@!%p3 ret; red.add.u32 [g], 1; mov.u32 %r1, %ctaid.x; setp.ne.u32 %p0, %r1, 0; @%p0 ret;"
           "L: ld.relaxed.gpu.u32 %r0, [g]; setp.lt.u32 %p0, %r0, 40; @%p0 bra L; st.u32 [g], 0;",
           // One lane waits for its warp.
           "@%p3 st.shared.u32 [m], 0; bar.sync 0; @%p3 st.shared.u32 [s], 1; @%p3 st.release.cta.shared.u32 [m], 1;"
           "@%p2 ret; setp.eq.u32 %p4, %r15, 32; L: @%p4 ld.acquire.cta.shared.u32 %r0, [m];"
           "shfl.sync.idx.b32 %r1, %r0, 0, 31, -1; setp.eq.u32 %p0, %r1, 0; @%p0 bra L; ld.shared.u32 %r2, [s];",
           "mov.u32 %r1, 0; L: ld.volatile.global.u32 %r0, [g]; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 100; @%p0 "
           "bra L;",
       }) {
    Report report = run_body(body, 40);
    EXPECT_EQ(findings_text(report), "") << body;
    EXPECT_TRUE(report.finished);
  }
}

TEST(Faults, AGridBarrierNeedsEveryBlockOnTheGpuAtOnce) {
  const char* barrier =
      "@!%p3 bra M; red.release.gpu.add.u32 [g], 1; mov.u32 %r1, %nctaid.x;"
      "L: ld.acquire.gpu.u32 %r0, [g]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra L; M: bar.sync 0;";
  EXPECT_EQ(findings_text(run_body(barrier, 264, 1024)), "");
  EXPECT_THAT(findings_text(run_body(barrier, 265, 1024)), HasSubstr("only 264 of the 265 blocks"));
  EXPECT_THAT([&] { run_body(barrier, 9, 32, {.sample_blocks = 2}); }, ThrowsMessage<Undecided>(HasSubstr("a sample")));
}

TEST(Faults, CooperativeGroupsHaveTheirWorkspaces) {
  EXPECT_EQ(
      findings_text(run_body("mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1; mov.b64 %rd0, {%r0, %r1};"
                             "red.add.u32 [%rd0+4], 1; mov.u32 %r2, %reserved_smem_offset_1; st.shared.u32 [%r2], 0;",
                             3)),
      "");
}

TEST(Faults, WrittenBytesAreRememberedBetweenLaunches) {
  Module writer = ptx_kernel("st.global.u32 [%rd15], 1;");
  Module reader = ptx_kernel("ld.global.u32 %r0, [%rd15];\nld.global.u32 %r0, [%rd15+4];");
  Call call(writer, "k", 1, 1);
  call.output<uint32_t>(2);
  call.run_clean();
  Report report = run(reader, call.launch, call.memory);
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].address, "buffer0+4");
}

TEST(Faults, UnsupportedInstructionsAreNamed) {
  for (std::string opcode :
       {"tcgen05.fence::before_thread_sync", "vadd4.u32.u32.u32", "cvt.rn.f16x2.e2m1x2", "add.odd.s32"}) {
    EXPECT_THAT([&] { run_body("ret; " + opcode + " %r0, %r1, %r2;"); },
                ThrowsMessage<Undecided>(HasSubstr("test.ptx:3:6: the simulator does not support '" + opcode + "'")));
  }
  Module recursive = ptx_kernel("call f;", ".func f() { call f; }");
  EXPECT_THAT([&] { Call(recursive, "k", 1, 1).run(); }, ThrowsMessage<Undecided>(HasSubstr("recursive")));
}

TEST(Faults, MalformedInstructionsHaveALineAndColumn) {
  const std::pair<const char*, const char*> cases[] = {
      {"add.s32 %r0, %r16, 1;", "3:14: '%r16' is not declared"},
      {"add.s64 %rd0, %r1, 1;", "3:15: '%r1' can't hold a .s64"},
      {"add.s32 %r0, 1;", "3:1: 'add.s32' needs more"},
      {"not.b32 %r0, 1, 2;", "3:17: 'not.b32' takes 2 operands"},
      {"mov.u32 %tid.x, 1;", "3:9: '%tid.x' can't receive"},
      {"bra NOWHERE;", "3:5: there is no label"},
      {"ld.global.v2.u32 {%r0}, [%rd15];", "3:18:"},
      {"ld.global.u32 %r0, [s];", "3:21: 's' is not in .global"},
  };
  for (const auto& test : cases)
    EXPECT_THAT([&] { run_body(test.first); }, ThrowsMessage<InputError>(HasSubstr(test.second)));
}

TEST(Faults, LimitsEndInUndecided) {
  EXPECT_THAT([] { run_body("L: bra L;", 1000, 64, {.step_limit = 100000}); },
              ThrowsMessage<Undecided>(HasSubstr("step limit of 100000")));
  EXPECT_THAT([] { run_body(".local .b8 big[500000]; st.local.u8 [big], 1;", 1, 1024, {.memory_limit = 1 << 26}); },
              ThrowsMessage<Undecided>(HasSubstr("memory limit of 64 MiB")));
  EXPECT_THAT([] { ptx_kernel("", ".global .b8 huge[1000000000000];"); },
              ThrowsMessage<Undecided>(HasSubstr("'huge'")));
  char byte = 0;
  EXPECT_THROW(Memory().add({"vast", &byte, size_t{1} << 50}), Undecided);
}

TEST(Faults, LaunchesThatAGpuRefusesAreRefused) {
  Module module = ptx_kernel("");
  auto refuses = [&](const Launch& launch, const char* text) {
    Memory memory;
    EXPECT_THAT([&] { run(module, launch, memory); }, ThrowsMessage<InputError>(HasSubstr(text)));
  };
  refuses({"missing"}, "no kernel 'missing'; it has k");
  refuses({"k", {0, 1, 1}}, "the grid (0, 1, 1)");
  refuses({"k", {1, 1, 1}, {64, 32, 1}}, "larger than 1024");
  refuses({"k", {1, 1, 1}, {1, 1, 1}, 300000}, "shared memory");
  refuses({"k", {3, 1, 1}, {1, 1, 1}, 0, Dim3{2, 1, 1}}, "not a multiple of the cluster");
  refuses({"k"}, "parameters take 8 bytes");
}

TEST(Faults, OverlappingAllocationsAreJoined) {
  Module module = ptx_kernel("st.global.v2.u64 [%rd15], {1, 2}; st.global.u64 [%rd15+16], 3;");
  alignas(16) std::array<uint64_t, 3> words = {};
  Call call(module, "k", 1, 1);
  call.memory.add({"front", words.data(), 16, true});
  call.pass(words.data());
  EXPECT_THAT(findings_text(call.run()), HasSubstr("read-only"));
  call.memory.add({"back", &words[1], 16});
  call.run_clean();
  EXPECT_THAT(words, testing::ElementsAre(1, 2, 3));
  // The two are one range now.
  call.memory.ranges().all.pop_back();
  EXPECT_THAT(findings_text(call.run()), HasSubstr("out-of-bounds"));
}

}  // namespace
}  // namespace warpsmith::sim
