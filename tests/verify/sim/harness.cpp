#include "verify/sim/harness.h"

#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "ir/support/error.h"
#include "runtime/device/compile.h"

namespace warpsmith::sim {

const Module& kernels(const std::string& name) {
  static std::map<std::string, Module> modules;
  if (auto found = modules.find(name); found != modules.end()) return found->second;
  std::ifstream file("tests/verify/sim/kernels/" + name + ".cu");
  ensure(file.is_open(), "the tests run from the repository's root");
  std::stringstream text;
  text << file.rdbuf();
  Compiled compiled = compile({.sources = {{name + ".cu", text.str()}}}, {.machine_code = false, .line_info = true});
  return modules.try_emplace(name, compiled.binaries[0]->ptx, name + ".ptx").first->second;
}

Module ptx_kernel(const std::string& body, const std::string& declarations) {
  return {".version 8.0 .target sm_90a .address_size 64 " + declarations +
              " .visible .entry k(.param .u64 data) { .reg .pred %p<16>; .reg .b16 %h<16>; .reg .b32 %r<16>;"
              " .reg .f32 %f<16>; .reg .f64 %d<16>; .reg .b64 %rd<16>; ld.param.u64 %rd15, [data]; mov.u32 %r15, "
              "%tid.x;\n" +
              body + "\nret; }",
          "test.ptx"};
}

Call::Call(const Module& module, std::string kernel, uint32_t blocks, uint32_t threads)
    : launch{std::move(kernel), {blocks, 1, 1}, {threads, 1, 1}}, module_(module) {
  launch.parameters.resize(module.kernel(launch.kernel).parameter_bytes);
}

void* Call::allocate(const void* values, size_t bytes, bool initialised) {
  constexpr size_t kAlignment = 256;
  std::vector<std::byte>& storage = storage_.emplace_back(bytes + 2 * kAlignment);
  std::byte* data = storage.data() + kAlignment - reinterpret_cast<uintptr_t>(storage.data()) % kAlignment;
  if (values) std::memcpy(data, values, bytes);
  memory.add({fmt::format("buffer{}", storage_.size() - 1), data, bytes, false, initialised});
  return data;
}

void Call::pass_bytes(const void* value, size_t bytes) {
  const Parameter& parameter = module_.kernel(launch.kernel).parameters.at(arguments_++);
  ensure(parameter.size == bytes, "an argument has the size of its parameter");
  std::memcpy(launch.parameters.data() + parameter.offset, value, bytes);
}

Report Call::run() { return sim::run(module_, launch, memory, options); }

Report Call::run_clean() {
  Report report = run();
  EXPECT_EQ(findings_text(report), "") << launch.kernel;
  EXPECT_TRUE(report.finished);
  return report;
}

std::string findings_text(const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings) text += describe(finding) + "\n";
  return text;
}

std::vector<float> small_integers(size_t count, int lowest, int highest, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(lowest + static_cast<int>(random() % (highest - lowest + 1)));
  return values;
}

}  // namespace warpsmith::sim
