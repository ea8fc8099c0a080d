#include "runtime/shaders/glslang.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#if __has_include(<SPIRV/GlslangToSpv.h>)  // as its own source tree has it
#include <SPIRV/GlslangToSpv.h>
#else
#include <glslang/SPIRV/GlslangToSpv.h>
#endif

#include "ir/support/text.h"
#include "runtime/device/diagnosis.h"
#include "runtime/shaders/repairs.h"

namespace warpsmith {

Binary run_glslang(const Build& build) {
  constexpr int kDialect = 100;
  constexpr size_t kLongestLog = 4000;
  static const bool started = glslang::InitializeProcess();
  ensure(started, "glslang does not start");

  glslang::TShader shader(EShLangCompute);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const char* text = build.source.text.c_str() + (build.source.text.starts_with(kByteOrderMark) ? 3 : 0);
  const std::string macros =
      join(build.kernels, "", [](const std::string& kernel) { return "#define KERNEL_" + kernel + "\n"; });
  shader.setPreamble(macros.c_str());
  const char* name = build.name.c_str();
  shader.setStringsWithLengthsAndNames(&text, nullptr, &name, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, kDialect);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_3);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules | EShMsgSuppressWarnings);
  const bool parsed = shader.parse(GetDefaultResources(), kDialect, false, rules);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!parsed || !program.link(rules)) {
    const std::string_view log = parsed ? program.getInfoLog() : shader.getInfoLog();
    fail_with({Failure::Compile}, "{} does not compile:\n{}", build.name, log.substr(0, kLongestLog));
  }
  std::vector<uint32_t> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  repair_spirv(build.source.text, words);

  Binary binary{.spirv = {reinterpret_cast<const char*>(words.data()), 4 * words.size()}};
  for (const std::string& kernel : build.kernels) binary.kernels.push_back({kernel, "main"});
  return binary;
}

std::string glslang_version() {
  const glslang::Version version = glslang::GetVersion();
  return fmt::format("glslang {}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace warpsmith
