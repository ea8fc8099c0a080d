#include "verify/profile/profile.h"

#include <fstream>

#include "verify/devices/open.h"
#include "verify/devices/testing.h"
#include "verify/profile/figures.h"

namespace warpsmith::profiling {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr int64_t kLength = int64_t{1} << 26;
const Work kCopy = {.bytes = 8 * kLength};

/// A kernel with nothing wrong with it, that takes four times the roofline.
Figures healthy() {
  const KernelFigures kernel = {.name = "k",
                                .blocks = 65536,
                                .threads = 256,
                                .resources = Resources{.registers = 32},
                                .code = {machine_instruction("LDG.E.128 R4, desc[UR4][R2.64] ;")}};
  return {{}, kCopy, 640, {kernel}};
}

std::vector<std::string> causes(const Profile& profile) {
  std::vector<std::string> names;
  for (const Profile::Finding& finding : profile.findings) names.push_back(finding.analysis);
  return names;
}

TEST(Diagnose, FindsNothingInAHealthyKernelOrAtTheRoofline) {
  Figures figures = healthy();
  EXPECT_THAT(diagnose(figures).findings, IsEmpty());
  figures.kernels[0].code = {machine_instruction("@!P0 LDG.E.U16 R4, desc[UR4][R2.64] ;")};
  EXPECT_THAT(causes(diagnose(figures)), ElementsAre("load-width"));
  figures.microseconds = 178;
  EXPECT_THAT(diagnose(figures).findings, IsEmpty());
  EXPECT_THAT(diagnose(figures).notes, Contains(HasSubstr("close to the roofline")));
}

TEST(Diagnose, RunsOnlyTheAnalysesThatFitTheBound) {
  Figures figures = healthy();
  EXPECT_EQ(diagnose(figures).bound, "memory");
  EXPECT_THAT(diagnose(figures).analyses, Not(Contains("tensor-cores")));

  figures.work = {.bytes = 1 << 20, .gemm_flops = 1e11, .gemm_type = DType::BF16};
  EXPECT_EQ(diagnose(figures).bound, "compute");
  EXPECT_THAT(diagnose(figures).analyses, Not(Contains("load-width")));
  EXPECT_THAT(diagnose(figures).findings.at(0).evidence, HasSubstr("no tensor-core instruction"));
  figures.kernels[0].code.push_back(machine_instruction("HMMA.16816.F32.BF16 R4, R8, R12, R4 ;"));
  EXPECT_THAT(diagnose(figures).findings.at(0).remedy, HasSubstr("wgmma"));
  figures.kernels[0].code.push_back(machine_instruction("HGMMA.64x256x16.F32.BF16 R24, gdesc[UR4], R24 ;"));
  EXPECT_THAT(diagnose(figures).findings, IsEmpty());

  figures.work = {.bytes = 1 << 20};
  figures.kernels[0].launches = 300;
  EXPECT_EQ(diagnose(figures).bound, "launch");
  EXPECT_THAT(diagnose(figures).analyses, ElementsAre("launch-gaps"));
}

TEST(Diagnose, NamesWhatLimitsOccupancy) {
  Figures figures = healthy();
  figures.kernels[0].resources->registers = 200;
  EXPECT_THAT(diagnose(figures).findings.at(0).evidence, HasSubstr("256 of a multiprocessor's 2048 threads"));
  EXPECT_THAT(diagnose(figures).findings.at(0).evidence, HasSubstr("200 registers"));
  // A pipeline needs no more.
  figures.kernels[0].code.push_back(machine_instruction("UTMALDG.2D [UR8], [UR4] ;"));
  EXPECT_THAT(diagnose(figures).findings, IsEmpty());
  figures.kernels[0].blocks = 140;
  EXPECT_THAT(causes(diagnose(figures)), ElementsAre("wave-tail"));
  figures.kernels[0].blocks = 20;
  EXPECT_THAT(diagnose(figures).findings.at(0).evidence, HasSubstr("only 20 blocks"));
}

// In the layout of Nsight Compute's pages, with made-up figures.
constexpr std::string_view kRawPage = R"csv(==PROF== Connected to process 1
"ID","Kernel Name","gpu__time_duration.sum","launch__registers_per_thread"
"","","ns","register/thread"
"0","k(float *, int)","640,000","32"
)csv";
constexpr std::string_view kSourcePage = R"csv("Kernel Name","k(float *, int)",
"Address","Source","Instructions Executed","L2 Theoretical Sectors Global","L2 Theoretical Sectors Global Ideal","stall_barrier","stall_long_sb","stall_barrier (Not Issued)"
"0x10","      LDG.E.128 R4, desc[UR4][R2.64]","524288","8388608","8388608","0","1000","0"
"0x20","@P0   BAR.SYNC.DEFER_BLOCKING 0x0","524288","0","0","9000","0","9000"
)csv";

TEST(Counters, BecomeAFindingAtItsSourceLine) {
  Figures figures = healthy();
  figures.kernels[0].code = read_disassembly(R"(
.text.k:
	//## File "k.cu", line 4
        /*0000*/                   LDG.E.128 R4, desc[UR4][R2.64] ;
	//## File "helpers.h", line 90 inlined at "k.cu", line 7
	//## File "k.cu", line 7
        /*0010*/               @P0 BAR.SYNC.DEFER_BLOCKING 0x0 ;
)")["k"];
  read_counters(kRawPage, kSourcePage, figures);
  const Profile found = parse_profile(to_json_text(diagnose(figures)));
  EXPECT_EQ(found.kernels.at(0).microseconds, 640);
  ASSERT_THAT(causes(found), ElementsAre("stalls"));
  EXPECT_THAT(found.findings[0].evidence, HasSubstr("90% of the samples a warp waits at a barrier"));
  EXPECT_EQ(found.findings[0].file, "k.cu");
  EXPECT_EQ(found.findings[0].line, 7);
  EXPECT_THAT(error_of<Undecided>([&] { read_counters(kRawPage, "", figures); }), HasSubstr("0 listings"));
}

TEST(Counters, ComeFromAToolThatRunsTheWorkerOrElseItsRefusalIsGiven) {
  const TemporaryFolder folder;
  const auto install_tool = [&](std::string_view script) {
    std::ofstream(folder.path + "/ncu") << "#!/bin/sh\n" << script;
    std::filesystem::permissions(folder.path + "/ncu", std::filesystem::perms::owner_all);
  };
  const std::string path = std::getenv("PATH");
  setenv("PATH", (folder.path + ":" + path).c_str(), 1);
  const auto count = [&](const char* statement) {
    const Executable executable = on_vectors(
        std::string("// launch: k<<<1, 64>>>(in0, out0)\n__global__ void k(float* x, float* y) {") + statement + "}");
    Figures figures = healthy();
    count_events(compile(executable, {.machine_code = false}), "sim", {}, figures);
    return figures.kernels[0].microseconds;
  };

  install_tool(std::string("case \"$*\" in *page=raw) cat <<'END'\n").append(kRawPage) +
               "END\n;; *page=source*) cat <<'END'\n" + std::string(kSourcePage) +
               "END\n;; *) while [ \"${1#--}\" != \"$1\" ]; do shift; done; exec \"$@\";; esac");
  EXPECT_EQ(count("y[threadIdx.x] = x[threadIdx.x];"), 640);
  EXPECT_THAT(error_of<Undecided>([&] { count("y[threadIdx.x + 1] = 0;"); }), HasSubstr("out-of-bounds"));
  install_tool("echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'; exit 1");
  EXPECT_THAT(error_of<Undecided>([&] { count(""); }), HasSubstr("ERR_NVGPUCTRPERM"));
  setenv("PATH", path.c_str(), 1);
}

TEST(Profile, FindsScatteredAccessesInAHugeProblemWithNoGpu) {
  const Executable strided = on_vectors(R"(// launch: k<<<in0.numel() / 256, 256>>>(in0, out0)
extern "C" __global__ void k(const float* x, float* y) {
  long long i = blockIdx.x * 256LL + threadIdx.x;
  y[i] = x[i % 1024 * 65536 + i / 1024];
})",
                                        kLength);
  const Profile found = profile(open_device("sim"), strided, kCopy);
  EXPECT_FALSE(found.microseconds);
  EXPECT_EQ(found.findings.at(0).analysis, "coalescing");
  EXPECT_THAT(found.findings[0].evidence, HasSubstr("8.0 times"));
  EXPECT_EQ(found.findings[0].line, 4);
  EXPECT_THAT(to_text(found), HasSubstr("test.cu:4: y[i] = x["));
  EXPECT_THAT(causes(profile(open_device("sim"), strided, kCopy, {.runs = false})), ElementsAre("load-width"));
}

}  // namespace
}  // namespace warpsmith::profiling
