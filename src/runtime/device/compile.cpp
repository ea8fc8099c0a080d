#include "runtime/device/compile.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "ir/support/lexer.h"
#include "ir/support/parallel.h"
#include "runtime/device/arguments.h"
#include "runtime/device/build.h"
#include "runtime/device/cache.h"
#include "runtime/device/compilation.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/signatures.h"
#include "runtime/device/spirv.h"
#include "runtime/device/wire.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

std::vector<std::string> kernels_in(const Executable& executable, int source) {
  std::set<std::string> names;
  for (const auto& launch : executable.launches) {
    if (launch.source == source) names.insert(launch.kernel);
  }
  return {names.begin(), names.end()};
}

Binary described(Binary binary, const Executable::Source& source) {
  binary.name = source.name;
  binary.key = digest(encode(source.name, binary.ptx, binary.cubin, binary.spirv));
  for (KernelInfo& kernel : binary.kernels) {
    auto parameters =
        binary.spirv.empty() ? read_parameters(binary.ptx, kernel.symbol) : read_spirv(binary.spirv).parameters;
    if (!parameters)
      fail_with({Failure::Compile, {Symptom::KernelName}}, "{} has no kernel named {}", source.name, kernel.name);
    kernel.parameters = std::move(*parameters);
    kernel.resources = read_resources(binary.log, kernel.symbol);
  }
  return binary;
}

Build build_of(const Executable::Source& source, const std::vector<std::string>& kernels,
               const CompileOptions& options) {
  if (source.language == Executable::Source::Language::Ptx) {
    const std::string text = source.text.substr(source.text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    Build build{source.language, source.name, {text}, kernels};
    if (options.assemble_ptx) build.flags = {"-arch=" + options.target.architecture()};
    return build;
  }
  if (source.language == Executable::Source::Language::Glsl) {
    return {source.language, source.name, {source.text}, kernels, {options.target.toolchain}};
  }
  const bool includes = !included_names(source.text).empty();
  const std::vector<std::string> toolkit = includes ? cuda_include_folders() : std::vector<std::string>();
  return {source.language, source.name, resolve_includes(source.name, source.text, toolkit), kernels,
          nvrtc_flags(options, toolkit)};
}

Binary build_binary(const Executable::Source& source, const std::vector<std::string>& kernels,
                    const CompileOptions& options) {
  if (source.text.size() > kMaxTextBytes) {
    fail("{} has {} bytes; the limit is {}", source.name, source.text.size(), kMaxTextBytes);
  }
  check_language(source, options.target);
  if (source.text.find('\0') != std::string::npos) fail("{} is not text: it holds a zero byte", source.name);
  const Build build = build_of(source, kernels, options);
  if (build.flags.empty()) return described(run_build(build), source);
  const bool by_nvidia = source.language != Executable::Source::Language::Glsl;
  const std::string key =
      encode(kWireVersion, by_nvidia ? compiler_version() : "", std::string(embedded::standard_headers()), build);
  const Cache cache;
  if (const auto stored = cache.get(options.cache, key)) return decode<Binary>(*stored);
  Binary binary = described(options.builder ? options.builder(build) : run_build(build), source);
  // PTX that nothing could assemble has not been vetted.
  if (source.language != Executable::Source::Language::Ptx || !binary.log.empty())
    cache.put(options.cache, key, encode(binary));
  return binary;
}

}  // namespace

void check_language(const Executable::Source& source, const Target& target) {
  const bool is_glsl = source.language == Executable::Source::Language::Glsl;
  if (is_glsl && !target.features().glsl) fail("{} is GLSL, which needs the device vulkan", source.name);
  if (!is_glsl && target.features().glsl) fail("{} is not GLSL, which is all that a Vulkan device runs", source.name);
}

Binary run_build(const Build& build) {
  if (build.language == Executable::Source::Language::Cuda) return run_nvrtc(build);
  Binary binary{.ptx = build.source.text, .log = build.flags.empty() ? "" : assemble(build)};
  for (const std::string& kernel : build.kernels) binary.kernels.push_back({kernel, kernel});
  return binary;
}

const KernelInfo& Binary::kernel(std::string_view kernel_name) const {
  const auto found = std::ranges::find(kernels, kernel_name, &KernelInfo::name);
  if (found == kernels.end())
    fail_with({Failure::Compile, {Symptom::KernelName}}, "{} has no kernel named {}", name, kernel_name);
  return *found;
}

const KernelInfo& Compiled::kernel(const Executable::Launch& launch) const {
  return binaries.at(launch.source)->kernel(launch.kernel);
}

Compilation::Compilation(std::vector<Executable> executables, CompileOptions options)
    : executables_(std::move(executables)), options_(std::move(options)), units_of_(executables_.size()) {
  std::map<std::string, size_t> known;
  for (size_t e = 0; e < executables_.size(); ++e) {
    for (size_t s = 0; s < executables_[e].sources.size(); ++s) {
      const Executable::Source& source = executables_[e].sources[s];
      std::vector<std::string> kernels = kernels_in(executables_[e], static_cast<int>(s));
      const auto [entry, is_new] = known.emplace(encode(source, source.text, kernels), units_.size());
      if (is_new) units_.push_back({source, std::move(kernels)});
      units_of_[e].push_back(entry->second);
    }
  }
}

void Compilation::run(size_t threads, const std::stop_token& stop) {
  std::atomic<size_t> next = 0;
  parallel_for(std::min(std::max<size_t>(threads, 1), units_.size()), [&](size_t /*thread*/) {
    for (size_t u = next++; u < units_.size() && !stop.stop_requested(); u = next++) {
      Unit& unit = units_[u];
      try {
        unit.promise.set_value(std::make_shared<const Binary>(build_binary(unit.source, unit.kernels, options_)));
      } catch (...) {
        unit.promise.set_exception(std::current_exception());
      }
    }
  });
}

void Compilation::finish(size_t executable, Compiled& result) {
  result.executable = std::move(executables_.at(executable));
  for (const size_t u : units_of_[executable]) result.binaries.push_back(units_[u].binary.get());
  pack_launches(result);
}

Compiled Compilation::take(size_t executable) {
  Compiled result;
  finish(executable, result);
  return result;
}

Compiled Compilation::take_with_error(size_t executable) {
  Compiled result;
  try {
    finish(executable, result);
  } catch (const InputError& error) {
    result.binaries.clear();
    result.error = error.what();
  }
  return result;
}

std::vector<Compiled> compile_all(std::vector<Executable> executables, const CompileOptions& options) {
  std::vector<Compiled> results(executables.size());
  Compilation compilation(std::move(executables), options);
  compilation.run(std::thread::hardware_concurrency());
  for (size_t e = 0; e < results.size(); ++e) results[e] = compilation.take_with_error(e);
  return results;
}

Compiled compile(Executable executable, const CompileOptions& options) {
  Compilation compilation({std::move(executable)}, options);
  compilation.run(std::thread::hardware_concurrency());
  return compilation.take(0);
}

}  // namespace warpsmith
