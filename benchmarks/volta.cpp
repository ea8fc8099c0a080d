// Checks the PTX files of a checkout of Volta, a race checker, against the verdicts that their names give.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "verify/check/check.h"

namespace warpsmith {
namespace {

/// The files have no launch lines. These have the blocks and sizes of Volta's own benchmarks, which run the first
/// block.
struct VoltaLaunch {
  std::string_view name_part;  // the first row that matches counts
  std::string_view shape;
  std::string_view arguments;
};

constexpr std::string_view kSgemm = "f32[64, 4096], f32[4096, 4096], f32[64, 4096], 1.5, 0.5";
constexpr std::string_view kAttention = "f32[16, 64], f32[512, 64], f32[512, 64], f32[16, 64], 0.125";
constexpr std::string_view kGradient = "f32[8, 8], f32[8, 8], f32[8], f32[8], 1e-5, f32[8], f32[8, 8]";

constexpr VoltaLaunch kVoltaLaunches[] = {
    {"01_reduction", "1, 128, 2048", "i32[192], i32[1]"},
    {"02_matmul/MatMul-1", "1, 512", kSgemm},
    {"02_matmul/MatMul-2", "1, 512", kSgemm},
    {"02_matmul/MatMul-6", "1, 256", kSgemm},
    {"02_matmul/MatMul-7", "1, 256", kSgemm},
    {"02_matmul", "1, 128", kSgemm},
    {"FA1", "1, 128", "f32[16, 64], f32[512, 64], f32[512, 64], f32[16, 64], 0.125, f32[16], f32[16]"},
    {"FA2", "1, 128", kAttention},
    {"Attention", "1, 1", kAttention},
    {"05_conv2d", "1, 256", "f32[100, 3, 224, 224], f32[96, 3, 11, 11], f32[96], f32[100, 96, 55, 55]"},
    {"06_agent_gemm", "1, 512", "f32[32, 4096], f32[4096, 4096], f32[32, 4096]"},
    {"07_tilelang", "1, 128, 8192", "f16[64, 4096], f16[4096, 4096], f16[64, 4096]"},
    {"BucketPositions", "1, 64, 256", "i32[1024]"},
    {"ComputeRange", "1, 64, 65536", "i32[1024], i32[2]"},
    {"ReduceValue", "1, 64, 256", "f32[1024, 4], f32[1024, 4], i32[1024], f32[13]"},
    {"LayerNorm", "dim3(1, 2), 32", "f32[2048], f32[2], f32[2], f32[2048], 2, 1024, 1e-5, f32[1024], f32[1024], 1, 1"},
    {"GradInput-pre", "dim3(1, 8), dim3(32, 4), 65536", kGradient},
    {"GradInput-post", "dim3(1, 8), 32, 65536", kGradient},
};

/// The attention kernels call an exponential that has no body, which Volta supplies itself. This does the same.
std::string with_exponential(std::string ptx) {
  const size_t name = ptx.find("__symexpf");
  const size_t declaration = ptx.rfind(".extern", name);
  if (name == std::string::npos || declaration == std::string::npos) return ptx;
  ptx.replace(ptx.find(';', name), 1,
              "{ .reg .f32 x; ld.param.f32 x, [__symexpf_param_0]; mul.f32 x, x, 0f3FB8AA3B; ex2.approx.f32 x, x; "
              "st.param.f32 [func_retval0], x; ret; }");
  return ptx.replace(declaration, std::string_view(".extern").size(), "");
}

CheckReport check_volta_file(const std::filesystem::path& path, const std::string& name) {
  const auto* launch = std::ranges::find_if(
      kVoltaLaunches, [&](const VoltaLaunch& row) { return name.find(row.name_part) != std::string::npos; });
  if (launch == std::end(kVoltaLaunches)) fail("no launch is known for it");
  const std::string ptx = with_exponential((std::ostringstream() << std::ifstream(path).rdbuf()).str());
  const std::string kernel = sim::Module(ptx, name).kernels().at(0).name;
  const std::string line = fmt::format("\n// launch: {}<<<{}>>>({})\n", kernel, launch->shape, launch->arguments);
  return check(compile_for_check(name, ptx + line), {.integers_below = 1024});
}

/// Prints the file's line, and the whole report if there is anything but the expected race in it.
bool agrees_with_volta(const std::filesystem::path& path, const std::string& name) {
  const auto start = std::chrono::steady_clock::now();
  const CheckReport report = check_volta_file(path, name);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::set<std::string_view> kinds;
  for (const CheckReport::Launch& launch : report.launches) {
    for (const sim::Finding& finding : launch.report.findings) kinds.insert(sim::name_of(finding.kind));
  }
  const bool racy = name.find("_racy") != std::string::npos;
  const bool agrees = racy ? kinds.contains("race") : report.outcome() == "clean";
  fmt::print("{:<52} {:<10} {:5.1f} s  {}\n", name, racy ? "racy" : "race-free", time.count(),
             kinds.empty() ? std::string(report.outcome()) : join(kinds));
  if (!agrees || kinds.size() > 1) fmt::print(stderr, "{}\n", to_text(report));
  return agrees;
}

int check_volta(const std::filesystem::path& checkout) {
  const std::filesystem::path folder = checkout / "crates/volta_bench/kernels";
  std::set<std::filesystem::path> paths(std::filesystem::recursive_directory_iterator(folder), {});
  std::erase_if(paths, [](const std::filesystem::path& path) { return path.extension() != ".ptx"; });
  size_t agreeing = 0;
  for (const std::filesystem::path& path : paths) {
    const std::string name = path.lexically_relative(folder);
    try {
      agreeing += agrees_with_volta(path, name) ? 1 : 0;
    } catch (const InputError& error) {
      fmt::print("{:<52} can't be launched: {}\n", name, error.what());
    }
  }
  fmt::print("{} of {} files get Volta's verdict\n", agreeing, paths.size());
  return agreeing == paths.size() ? 0 : 1;
}

}  // namespace
}  // namespace warpsmith

int main(int count, char** arguments) {
  try {
    if (count != 2) warpsmith::fail("usage: benchmark_volta CHECKOUT");
    return warpsmith::check_volta(arguments[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
