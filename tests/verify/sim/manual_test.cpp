// Qualifiers that narrow what an instruction orders, and values that the manual leaves undefined. Each case is a right
// kernel and a wrong one that differ in one place.
#include <fmt/core.h>

#include "verify/sim/harness.h"
#include "verify/sim/tensor_map.h"

namespace warpsmith::sim {
namespace {

struct Contrast {
  std::string body;  // with a ? where they differ
  std::vector<std::string> right, wrong;
  std::string finding;
};

struct ContrastLaunch {
  uint32_t blocks = 1, threads = 64;
  bool dependent = false;
  bool replicated_loads = false;
};

/// The blocks are one cluster. %p0 is thread 0, %p1 block 0, %p2 both, and %p3 thread 0 of block 1. %r0 and %r1 are
/// `s` and the mbarrier `m` in the other block. `data` starts with a tensor map of the rest of it.
std::string findings_of(std::string body, const std::string& filling, const ContrastLaunch& how) {
  body.replace(body.find('?'), 1, filling);
  const std::string start = R"(
    mov.u32 %r14, %ctaid.x; setp.eq.u32 %p0, %r15, 0; setp.eq.u32 %p1, %r14, 0; and.pred %p2, %p0, %p1;
    xor.pred %p3, %p0, %p2; xor.b32 %r13, %r14, 1; mov.u32 %r0, s; mov.u32 %r1, m;
    mapa.shared::cluster.u32 %r0, %r0, %r13; mapa.shared::cluster.u32 %r1, %r1, %r13;
    mul.wide.u32 %rd14, %r15, 4; add.u64 %rd14, %rd14, %rd15; add.u32 %r12, %r15, 77;
  )";
  const Module module = ptx_kernel(start + body, ".shared .align 128 .b8 s[256]; .shared .align 8 .b8 m[8];");
  Call call(module, "k", how.blocks, how.threads);
  call.launch.cluster = {how.blocks, 1, 1};
  call.launch.dependent = how.dependent;
  call.options.replicated_loads = how.replicated_loads;
  uint32_t* data = call.buffer(std::vector<uint32_t>(256, 5));
  const auto map = encode_tensor_map({TensorMapSpec::Element::U32, data + 128, {16}, {}, {16}, {1}});
  std::memcpy(data, map.data(), map.size());
  return findings_text(call.run());
}

void expect_contrasts(const ContrastLaunch& how, const std::vector<Contrast>& contrasts) {
  for (const Contrast& contrast : contrasts) {
    SCOPED_TRACE(contrast.body);
    for (const std::string& filling : contrast.right)
      EXPECT_EQ(findings_of(contrast.body, filling, how), "") << filling;
    for (const std::string& filling : contrast.wrong)
      EXPECT_THAT(findings_of(contrast.body, filling, how), testing::HasSubstr(contrast.finding)) << filling;
  }
}

const std::string kMeet = " barrier.cluster.arrive; barrier.cluster.wait; ";
const std::string kMeetRelaxed = " barrier.cluster.arrive.relaxed; barrier.cluster.wait; ";
const std::string kWithMbarrier = "@%p0 mbarrier.init.shared.b64 [m], 1;" + kMeet;
const std::string kInitFence = "fence.mbarrier_init.release.cluster;";
const std::string kSharedFence = "fence.release.sync_restrict::shared::cta.cluster;";
const std::string kWrite = " @%p2 st.global.u32 [%rd15+512], 9; ";
const std::string kRead = " @%p3 ld.global.u32 %r2, [%rd15+512]; ";

/// Block 0 arrives at block 1's mbarrier, and that waits for it.
std::string handover(const std::string& arrival, const std::string& wait) {
  return fmt::format(
      " @%p2 mbarrier.arrive{}.shared::cluster.b64 _, [%r1]; @!%p3 bra E;"
      " W: mbarrier.try_wait.parity{}.shared.b64 %p4, [m], 0; @!%p4 bra W; E: ",
      arrival, wait);
}

TEST(Manual, ARestrictedFenceOrdersNoMoreThanItSays) {
  const std::string full = "fence.acq_rel.cluster;";
  const std::string relaxed = handover(".relaxed.cluster", ".relaxed.cluster");
  const std::string acquire_shared = "fence.acquire.sync_restrict::shared::cluster.cluster;";
  const std::string read_shared = "@%p3 ld.shared::cluster.u32 %r2, [%r0];";
  expect_contrasts(
      {.blocks = 2},
      {{"@%p0 mbarrier.init.shared.b64 [m], 1; ?" + kMeetRelaxed + handover("", "") + kMeet,
        {kInitFence, kSharedFence, full},
        {""},
        "race"},
       {"@%p2 st.shared.u32 [s], 1; ?" + kMeetRelaxed + read_shared + kMeet,
        {kSharedFence, full},
        {kInitFence, "fence.acq_rel.cta;", "fence.acquire.cluster;"},
        "race"},
       {kWrite + "?" + kMeetRelaxed + kRead, {full}, {kInitFence, kSharedFence}, "race"},
       {kMeet + "@%p2 st.shared::cluster.u32 [%r0], 1; ?" + kMeetRelaxed + "@%p3 ld.shared.u32 %r2, [s];",
        {full},
        {kSharedFence},
        "race"},
       {kWithMbarrier + kWrite + full + relaxed + "?" + kRead + kMeet, {full}, {acquire_shared, ""}, "race"},
       {kWithMbarrier + "@%p2 st.shared.u32 [s], 1;" + kSharedFence + relaxed + "?" + read_shared + kMeet,
        {acquire_shared, full},
        {""},
        "race"}});
}

TEST(Manual, AnMbarrierOfAnotherBlockNeedsTheClustersScopeForWrites) {
  const std::string both = handover(".release.cluster", ".acquire.cluster");
  const std::string arrival = handover(".release.cluster", "");
  const std::string neither = handover("", "");
  expect_contrasts({.blocks = 2},
                   {{kWithMbarrier + kWrite + "?" + kRead + kMeet,
                     {both, arrival + "fence.acq_rel.cluster;"},
                     {arrival, neither, handover("", ".acquire.cluster")},
                     "race"},
                    {kWithMbarrier + "@%p2 st.shared::cluster.u32 [%r0], 1; ? @%p3 ld.shared.u32 %r2, [s];" + kMeet,
                     {both, arrival},
                     {neither},
                     "race"},
                    {"@%p0 st.shared.u32 [s], 1;" + kWithMbarrier +
                         "@%p2 ld.shared.u32 %r2, [s]; ? @%p3 st.shared::cluster.u32 [%r0], 2;" + kMeet,
                     {neither},
                     {handover(".relaxed.cluster", "")},
                     "race"},
                    {kMeet + "@%p2 st.?.u32 [%r0], 1;" + kMeet,
                     {"shared::cluster"},
                     {"shared", "shared::cta"},
                     "needs .shared::cluster"}});
}

TEST(Manual, AProxyFenceCoversItsOwnStateSpaceAndProxy) {
  const auto fences = [](std::vector<std::string> spaces) {
    for (std::string& space : spaces) space = "fence.proxy." + space + ";";
    return spaces;
  };
  const std::string done = " cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
  const std::string store = "cp.async.bulk.global.shared::cta.bulk_group [%rd15+768], [s], 16;" + done;
  const std::string loaded = "[m]; W: mbarrier.try_wait.parity.shared.b64 %p4, [m], 0; @!%p4 bra W;";
  const std::string expect = "mbarrier.init.shared.b64 [m], 1; mbarrier.arrive.expect_tx.shared.b64 _, [m], 64;";
  const std::string release = "fence.proxy.tensormap::generic.release.gpu;";
  const std::string acquire = "fence.proxy.tensormap::generic.acquire.gpu [%rd15], 128;";
  expect_contrasts(
      {.threads = 1},
      {{"st.shared.v4.u32 [s], {1, 2, 3, 4}; ?" + store,
        fences({"async", "async.shared::cta", "async.shared::cluster"}), fences({"async.global", "alias"}), "proxy"},
       {expect + kWrite + "? cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [%rd15+512], 64, " +
            loaded,
        fences({"async", "async.global"}), fences({"async.shared::cta", "async.shared::cluster"}), "proxy"},
       {expect + "add.u64 %rd0, %rd15, 640; tensormap.replace.tile.global_address.global.b1024.b64 [%rd15], %rd0; ?" +
            "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [s], [%rd15, {0}], " + loaded,
        {release + acquire},
        {release, acquire, acquire + release, "fence.proxy.async;"},
        "to its tensor map"}});
  const std::string write = kMeet + "@%p2 st.shared::cluster.v4.u32 [%r0], {1, 2, 3, 4};";
  expect_contrasts({.blocks = 2}, {{write + "?" + kMeet + "@%p3 " + store, fences({"async", "async.shared::cluster"}),
                                    fences({"async.shared::cta"}), "proxy"},
                                   {write + kMeet + "? @%p3 " + store, fences({"async.shared::cta"}), {""}, "proxy"}});
}

TEST(Manual, ADependentLaunchWaitsBeforeItUsesGlobalMemory) {
  const std::string wait = "griddepcontrol.wait;";
  const std::vector<std::string> right = {wait, "@%p0 " + wait + "bar.sync 0;"};
  const std::vector<std::string> wrong = {"", "griddepcontrol.launch_dependents;", "@%p0 " + wait};
  for (const std::string access : {"ld.global.nc.u32 %r2, [%rd14];", "st.u32 [%rd14], 1;", "red.add.u32 [%rd15], 1;",
                                   "@!%p0 cp.async.ca.shared.global [s], [%rd15], 4; cp.async.wait_all;"}) {
    expect_contrasts({.dependent = true}, {{"?" + access + wait, right, wrong, "launch ahead of it may still run"}});
  }
}

TEST(Manual, WhatAShuffleReadsFromAnAbsentLaneMustNotBeUsed) {
  const std::string shuffle = "shfl.sync.down.b32 %r2, %r15, 16, 31, -1; setp.lt.u32 %p4, %r15, 4; ";
  const std::string store = " st.global.u32 [%rd14], %r2;";
  const std::string in_shared =
      "shl.b32 %r3, %r15, 2; mov.u32 %r4, s; add.u32 %r3, %r3, %r4; st.shared.u32 [%r3], %r2;";
  const std::string finding = "a lane that takes no part";
  expect_contrasts({.threads = 20},
                   {{shuffle + "?" + store,
                     {"@%p4", "selp.b32 %r2, %r2, 0, %p4;", "@!%p4 mov.b32 %r2, 0;"},
                     {"", "@!%p4", "selp.b32 %r2, 0, %r2, %p4;", "cvt.rn.f32.u32 %f0, %r2; cvt.rzi.u32.f32 %r2, %f0;"},
                     finding},
                    {shuffle + "shfl.sync.idx.b32 %r2, %r2, ?, 31, -1;" + store, {"3"}, {"4"}, finding},
                    {shuffle + in_shared + "bar.sync 0; ld.shared.u32 %r2, [s+?];" + store, {"12"}, {"16"}, finding},
                    {shuffle + "setp.gt.u32 %p5, %r2, 3; ? @%p5 bra E; st.global.u32 [%rd14], 1; E:",
                     {"and.pred %p5, %p5, %p4;"},
                     {""},
                     finding}});
  expect_contrasts({.threads = 32}, {{"setp.ge.u32 %p4, %r15, 16; @%p4 ret; shfl.sync.bfly.b32 %r2, %r15, ?;" + store,
                                      {"8, 31, -1", "8, 31, 0xffff"},
                                      {"16, 31, -1", "16, 31, 0xffff"},
                                      finding}});
}

TEST(Manual, AReplicasLoadRacesOnlyIfItsValueIsUsed) {
  const std::string update =
      "ld.global.u32 %r2, [%rd15+512]; add.u32 %r2, %r2, 1; @%p0 st.global.u32 [%rd15+512], %r2; ?";
  expect_contrasts({.replicated_loads = true}, {{update, {""}, {"st.global.u32 [%rd14], %r2;"}, "race"}});
  expect_contrasts({}, {{update, {}, {""}, "race"}});
  expect_contrasts({.blocks = 2, .replicated_loads = true}, {{update, {}, {""}, "race"}});
}

TEST(Manual, AnUndefinedValueIsFollowedThroughLocalMemoryAtomicsAndVotes) {
  const std::string shuffle = "shfl.sync.down.b32 %r2, %r15, ?, 31, -1;";
  const std::string store = "st.global.u32 [%rd14], %r2;";
  const std::string finding = "a lane that takes no part";
  const std::string local = ".local .align 4 .b8 l[4]; st.local.u32 [l], %r2;";
  const std::string atomic = "@%p0 st.shared.u32 [s], 0; bar.sync 0; atom.shared.max.u32 %r3, [s], %r2; bar.sync 0;";
  expect_contrasts({.threads = 20},
                   {{shuffle + local + "ld.local.u32 %r2, [l];" + store, {"0"}, {"4"}, finding},
                    {shuffle + local + "st.local.u32 [l], %r15; ld.local.u32 %r2, [l];" + store, {"4"}, {}, finding},
                    {shuffle + atomic + "ld.shared.u32 %r2, [s];" + store, {"0"}, {"4"}, finding}});
  expect_contrasts(
      {.threads = 48},
      {{shuffle + "setp.gt.u32 %p4, %r2, 3; bar.red.popc.u32 %r2, 0, %p4; @%p0 " + store, {"0"}, {"4"}, finding}});
}

TEST(Manual, AThreadReadsItsOwnStoreBesideItsReplicas) {
  const std::string twice =
      "@%p0 st.global.u32 [%rd15+512], %r12; ld.global.u32 %r2, [%rd15+512]; ? st.global.u32 [%rd14], %r2;";
  expect_contrasts({.replicated_loads = true}, {{twice, {"@%p0"}, {"@!%p0"}, "race"}});
}

TEST(Manual, ALongLoopDoesNotMakeALoadAReplicas) {
  const std::string shift =
      "ld.global.u32 %r2, [%rd14+508]; mov.u32 %r3, 0; L: add.u32 %r3, %r3, 1; setp.lt.u32 %p4, %r3, 20000; @%p4 bra L;"
      "? add.u32 %r2, %r2, 1; st.global.u32 [%rd14+512], %r2;";
  expect_contrasts({.replicated_loads = true}, {{shift, {"bar.sync 0;"}, {""}, "race"}});
}

TEST(Manual, AnAtomicIsNotOrderedByItsOwnAcquire) {
  const std::string sum =
      "@%p2 st.global.u32 [%rd15+512], 0; ? @%p0 atom.acq_rel.gpu.global.add.u32 %r2, [%rd15+512], 1;";
  expect_contrasts({.blocks = 2}, {{sum, {"barrier.cluster.arrive; barrier.cluster.wait;"}, {""}, "race"}});
}

TEST(Manual, AThreadWaitsOnlyForItsOwnCopies) {
  const std::string copy =
      "shl.b32 %r3, %r15, 2; mov.u32 %r4, s; add.u32 %r3, %r3, %r4; cp.async.ca.shared.global [%r3], [%rd14], 4;"
      "cp.async.wait_all; ? ld.shared.u32 %r2, [%r3];";
  const std::string neighbour = "xor.b32 %r3, %r3, 4;";
  expect_contrasts({}, {{copy, {"", "bar.warp.sync -1;" + neighbour}, {neighbour}, "async-hazard"}});
}

TEST(Manual, AUniformLoadIsOfReadOnlyData) {
  expect_contrasts({}, {{kWrite + "bar.sync 0; ?.global.u32 %r2, [%rd15+512];", {"ld"}, {"ldu"}, "read-only cache"}});
}

TEST(Manual, ARegisterHoldsNothingFromAnEarlierBlock) {
  const Module module = ptx_kernel(
      "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 0; @%p1 mov.u32 %r2, 7;"
      "mad.wide.u32 %rd1, %r1, 4, %rd15; st.global.u32 [%rd1], %r2;");
  Call call(module, "k", 64, 1);
  const uint32_t* stored = call.output<uint32_t>(64);
  call.run_clean();
  for (int block = 0; block < 64; ++block) EXPECT_EQ(stored[block], block == 0 ? 7 : ~0u) << block;
}

TEST(Manual, DiscardIsAWrite) {
  expect_contrasts(
      {},
      {{"ld.global.u32 %r2, [%rd14+512]; ? @%p0 discard.global.L2 [%rd15+640], 128;", {"bar.sync 0;"}, {""}, "race"}});
}

}  // namespace
}  // namespace warpsmith::sim
