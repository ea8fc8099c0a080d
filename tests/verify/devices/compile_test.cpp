#include "runtime/device/compile.h"

#include <fstream>

#include "runtime/device/doctor.h"
#include "runtime/device/graph_loops.h"
#include "runtime/device/nvrtc.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

constexpr const char* kStaged = R"(// launch: ns::staged<float, 64><<<1, 64>>>(in0, out0, 1.5, 3)
namespace ns {
template <class T, int N>
__global__ void staged(const T* x, T* y, float scale, short shift) {
  __shared__ T tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[(threadIdx.x + shift) % N] * scale;
}
})";

TEST(Compile, TakesTheKernelOfAGraphsLoops) {
  const Compiled compiled = loop_condition_code({});
  EXPECT_EQ(compiled.kernel(compiled.executable.launches[0]).parameters.size(), 6);
  EXPECT_THAT(compiled.binaries[0]->ptx, HasSubstr("cudaGraphSetConditional"));
}

TEST(Compile, ReportsParametersAndResources) {
  const Compiled compiled = compile(on_vectors(kStaged), {});
  const KernelInfo& kernel = compiled.kernel(compiled.executable.launches[0]);
  EXPECT_THAT(kernel.symbol, testing::StartsWith("_ZN2ns6staged"));
  ASSERT_EQ(kernel.parameters.size(), 4);
  EXPECT_EQ(kernel.parameters[0].bytes, 8);
  EXPECT_EQ(kernel.parameters[2].kind, KernelInfo::Parameter::Kind::Real);
  EXPECT_EQ(kernel.parameters[3].bytes, 2);
  ASSERT_TRUE(kernel.resources);
  EXPECT_EQ(kernel.resources->shared_bytes, 256);
  EXPECT_GT(kernel.resources->registers, 4);
  EXPECT_EQ(kernel.resources->spill_bytes, 0);
  EXPECT_THAT(compiled.binaries[0]->cubin, testing::StartsWith("\177ELF"));
  EXPECT_EQ(compile(on_vectors(kStaged), {}).binaries[0]->cubin, compiled.binaries[0]->cubin);
}

TEST(Compile, TakesCodeWrittenForNvcc) {
  const auto ptx_of = [](const std::string& text) {
    return compile(on_vectors("// launch: k<<<1, 1>>>(in0, out0)\n" + text), {.machine_code = false}).binaries[0]->ptx;
  };
  EXPECT_THAT(ptx_of("__global__ void k(const float* x, float* y) { uint32_t i = 0; y[i] = fmaxf(x[i], -INFINITY); }"),
              HasSubstr(".entry"));
  EXPECT_THAT(ptx_of("using int64_t = long; __global__ void k(const int64_t* x, int64_t* y) { *y = *x; }"),
              HasSubstr(".entry"));
  if (cuda_include_folders().empty()) GTEST_SKIP() << "no CUDA headers";
  EXPECT_THAT(ptx_of("#include <cuda_runtime.h>\n#include <cuda_fp16.h>\n#include <cstdint>\n#include <cfloat>\n"
                     "__global__ void k(const half* x, float* y) { *y = __half2float(*x) + FLT_EPSILON; }"),
              HasSubstr("cvt.f32.f16"));
}

std::string ptx_in(const std::string& folder, const std::string& includes) {
  const std::string text =
      "// launch: k<<<1, 1>>>(i32[1])\n" + includes + "\n__global__ void k(int* y) { *y = kValue; }";
  return compile(LaunchLines(source_named(folder + "/k.cu", text)).bind(), {.machine_code = false}).binaries[0]->ptx;
}

TEST(Compile, SeesAnEditedHeader) {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder.path + "/inner");
  std::ofstream(folder.path + "/inner/outer.cuh") << "#include \"../value.cuh\"";
  const std::string includes = "#include <" + folder.path + "/inner/outer.cuh>\n#include \"value.cuh\"";
  for (const char* value : {"12345", "54321"}) {
    std::ofstream(folder.path + "/value.cuh") << "#pragma once\nconstexpr int kValue = " << value << ";";
    EXPECT_THAT(ptx_in(folder.path, includes), HasSubstr(value));
  }
}

TEST(Compile, ReadsOnlyHeadersUnderTheSourcesFolder) {
  const TemporaryFolder folder;
  const std::string own = folder.path + "/own";
  const std::string outside = '"' + folder.path + "/outside.h\"";
  std::filesystem::create_directory(own);
  for (const char* name : {"/outside.h", "/own/notes.txt"})
    std::ofstream(folder.path + name) << "constexpr int kValue = 1;";
  std::filesystem::create_symlink("../outside.h", own + "/link.h");
  for (const std::string& includes : std::vector<std::string>{
           "#include " + outside, "#include \"../outside.h\"", "#include \"notes.txt\"", "#include \"link.h\"",
           "#define NAME " + outside + "\n#include NAME", "#inc\\\nlude " + outside, "%:include " + outside,
           "# /* */ include " + outside, "/*#*/#include_next " + outside}) {
    EXPECT_THAT(error_of([&] { ptx_in(own, includes); }), HasSubstr("does not compile")) << includes;
  }
  EXPECT_THAT(ptx_in(own, "#if 0\n#include " + outside + "\n#endif\n// an #include\nconstexpr int kValue = 777;"),
              HasSubstr("777"));
}

TEST(Compile, HasPtxAssembledOnRequest) {
  const auto assembled = [](const std::string& division) {
    const std::string text =
        "// launch: k<<<1, 1>>>()\n.version 8.0\n.target sm_90a\n.address_size 64\n"
        ".visible .entry k() { .reg .f32 a; " +
        division + " a, a, a; ret; }";
    return compile(LaunchLines(source_named("k.ptx", text)).bind(), {.assemble_ptx = true}).binaries[0];
  };
  if (assembled("div.rn.f32")->log.empty()) GTEST_SKIP() << "no nvJitLink";
  EXPECT_TRUE(assembled("div.rn.f32")->kernels[0].resources);
  EXPECT_THAT(error_of([&] { assembled("div.f32"); }), HasSubstr("Rounding modifier"));
}

TEST(Compile, GivesEachExecutableItsOwnError) {
  const std::string kernel = "\n__global__ void k(const float* x, float* y, int n) {}";
  const auto results = compile_all({on_vectors("// launch: k<<<1, 1>>>(in0, out0, 1)" + kernel),
                                    on_vectors("// launch: k<<<1, 1>>>(in0, out0, 1)\nnonsense"),
                                    on_vectors("// launch: k<<<1, 1>>>(in0, out0)" + kernel),
                                    on_vectors("// launch: k<<<1, 1>>>(in0, out0, 0.5)" + kernel),
                                    on_vectors("// launch: k<<<1, 1>>>(in0, out0, 5000000000)" + kernel),
                                    on_vectors("// launch: k<<<1, 1>>>(in0, out0, in0)" + kernel),
                                    on_vectors("// launch: k<<<1, 2048>>>(in0, out0, 1)" + kernel)},
                                   {.machine_code = false});
  EXPECT_EQ(results[0].error, "");
  EXPECT_THAT(results[1].error, HasSubstr("test.cu(2): error"));
  EXPECT_EQ(results[2].error, "k takes 3 arguments, and its launch gives 2");
  EXPECT_EQ(results[3].error, "argument 3 of k: 0.5 is given for a 32-bit integer");
  EXPECT_EQ(results[4].error, "argument 3 of k: 5000000000 does not fit in a 32-bit integer");
  EXPECT_EQ(results[5].error, "argument 3 of k: the tensor x is given for a 32-bit integer");
  EXPECT_THAT(results[6].error, HasSubstr("must have 1 to 1024 threads"));
}

TEST(Compile, ReadsTheHeadOfAnyPtx) {
  const std::string ptx =
      "// launch: k<<<1, 1>>>(in0, 2)\n// .entry k()\n.visible .entry kk() {}\n"
      ".visible .entry k(.param .u64 .ptr .global .align 1 a, /* , */ .param .f64 b) { unheard.of; }";
  const auto bound = [](const std::string& text) {
    return LaunchLines(source_named("k.ptx", text)).bind({tensor("x", {1})});
  };
  EXPECT_EQ(compile(bound(ptx), {}).binaries[0]->kernels[0].parameters.at(1).bytes, 8);
  EXPECT_EQ(error_of([&] { compile(bound("// launch: k<<<1, 1>>>()"), {}); }), "k.ptx has no kernel named k");
}

TEST(CompileDeathTest, NamesAMissingCompiler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto examine = [] {
    setenv("WARPSMITH_NVRTC", "/nowhere/libnvrtc.so", 1);
    const Component nvrtc = examine_machine().at(2);
    std::fputs((nvrtc.detail + nvrtc.remedy).c_str(), stderr);
    std::_Exit(nvrtc.found || !nvrtc.required ? 1 : 0);
  };
  EXPECT_EXIT(examine(), testing::ExitedWithCode(0), "WARPSMITH_NVRTC does not name a usable NVRTC.*pip install");
}

}  // namespace
}  // namespace warpsmith
