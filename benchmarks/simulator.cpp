// The simulator's speed and memory. Run from the repository's root; see docs/judge/simulator.md.
#include "verify/sim/simulator.h"

#include <sys/resource.h>

#include <chrono>
#include <cstring>
#include <ctime>
#include <fstream>
#include <sstream>

#include "ir/support/error.h"
#include "runtime/device/compile.h"
#include "verify/sim/tensor_map.h"

namespace {

using namespace warpsmith;

constexpr size_t kElements = 1 << 22;
constexpr int kRepeats = 3;
alignas(256) std::array<std::array<float, kElements>, 3> tensors;

sim::Module load_kernels(const std::string& path) {
  std::ifstream file(path);
  if (!file) fail("can't read {}; run this from the repository's root", path);
  std::stringstream text;
  text << file.rdbuf();
  return {compile({.sources = {{"kernels.cu", text.str()}}}, {.machine_code = false}).binaries[0]->ptx, path};
}

template <class T>
void append_parameter(sim::Launch& launch, const T& value) {
  launch.parameters.resize(launch.parameters.size() + sizeof value);
  std::memcpy(&launch.parameters[launch.parameters.size() - sizeof value], &value, sizeof value);
}

struct Cost {
  double cpu_seconds = 1e9;
  double wall_seconds = 1e9;
  uint64_t instructions = 0;
};

Cost best_cost(const sim::Module& module, const sim::Launch& launch, const sim::Options& options) {
  Cost best;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    sim::Memory memory;
    for (size_t i = 0; i < tensors.size(); ++i)
      memory.add({"tensor", tensors[i].data(), sizeof tensors[i], i < 2, i < 2});
    std::clock_t cpu_start = std::clock();
    auto start = std::chrono::steady_clock::now();
    sim::Report report = sim::run(module, launch, memory, options);
    if (!report.findings.empty()) fail("{}", describe(report.findings[0]));
    best = {
        std::min(best.cpu_seconds, static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC),
        std::min(best.wall_seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()),
        report.thread_instructions};
  }
  return best;
}

void print_row(const sim::Module& module, const sim::Launch& launch) {
  Cost plain = best_cost(module, launch, {.hazards = false, .threads = 1});
  Cost checked = best_cost(module, launch, {.threads = 1});
  Cost parallel = best_cost(module, launch, {});
  double millions = static_cast<double>(plain.instructions) / 1e6;
  fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} | {:.2f} | {:.2f} |\n", launch.kernel, millions,
             millions / plain.cpu_seconds, millions / checked.cpu_seconds, checked.cpu_seconds, parallel.wall_seconds);
}

sim::Launch wgmma_launch() {
  using Spec = sim::TensorMapSpec;
  constexpr uint64_t kSize = 512;
  sim::Launch launch{"product", {kSize / 64, kSize / 64, 1}, {256, 1, 1}, 48 * 1024};
  for (uint32_t i = 0; i < 2; ++i) {
    append_parameter(launch, sim::encode_tensor_map({Spec::Element::BF16,
                                                     tensors[i].data(),
                                                     {kSize, kSize},
                                                     {kSize * 2},
                                                     {64, 64U >> i},
                                                     {},
                                                     Spec::Swizzle::Bytes128}));
  }
  append_parameter(
      launch, sim::encode_tensor_map({Spec::Element::F32, tensors[2].data(), {kSize, kSize}, {kSize * 4}, {64, 64}}));
  append_parameter(launch, std::array<int, 2>{kSize / 64, 0});
  return launch;
}

void run_benchmarks() {
  for (size_t i = 0; i < kElements; ++i)
    tensors[0][i] = tensors[1][kElements - 1 - i] = static_cast<float>(i % 97) / 16;
  fmt::print(
      "| Kernel | Million thread-instructions | Million a second, hazards off | Hazards on | Seconds, hazards on | On "
      "all cores |\n");
  fmt::print("| --- | --- | --- | --- | --- | --- |\n");
  sim::Module module = load_kernels("benchmarks/simulator_kernels.cu");
  for (auto [kernel, blocks] :
       {std::pair<const char*, uint32_t>{"vector_add", kElements / 256}, {"softmax", 2048}, {"tiled_product", 256}}) {
    sim::Launch launch{kernel, {blocks, 1, 1}, {256, 1, 1}};
    for (auto& tensor : tensors) append_parameter(launch, tensor.data());
    print_row(module, launch);
  }
  print_row(load_kernels("tests/verify/sim/kernels/hopper.cu"), wgmma_launch());
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("\nPeak memory: {} MiB, with {} MiB of tensors\n", usage.ru_maxrss >> 10, sizeof tensors >> 20);
}

}  // namespace

int main() try { run_benchmarks(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
