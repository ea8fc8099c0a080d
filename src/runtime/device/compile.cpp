#include "runtime/device/compile.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/support/lexer.h"
#include "ir/support/parallel.h"
#include "runtime/device/arguments.h"
#include "runtime/device/build.h"
#include "runtime/device/cache.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/signatures.h"
#include "runtime/device/wire.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

struct CompileUnit {
  const Executable::Source* source = nullptr;
  std::vector<std::string> kernels;
  std::shared_ptr<const Binary> binary;
  std::exception_ptr error;
};

std::vector<std::string> kernels_in(const Executable& executable, int source) {
  std::set<std::string> names;
  for (const auto& launch : executable.launches) {
    if (launch.source == source) names.insert(launch.kernel);
  }
  return {names.begin(), names.end()};
}

Binary described(Binary binary, const Executable::Source& source) {
  binary.name = source.name;
  binary.key = digest(encode(source.name, binary.ptx, binary.cubin));
  for (KernelInfo& kernel : binary.kernels) {
    auto parameters = read_parameters(binary.ptx, kernel.symbol);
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
  if (source.text.find('\0') != std::string::npos) fail("{} is not text: it holds a zero byte", source.name);
  const Build build = build_of(source, kernels, options);
  if (build.flags.empty()) return described(run_build(build), source);
  const std::string key = encode(kWireVersion, compiler_version(), std::string(embedded::standard_headers()), build);
  const Cache cache;
  if (const auto stored = cache.get(options.cache, key)) return decode<Binary>(*stored);
  Binary binary = described(options.builder ? options.builder(build) : run_build(build), source);
  // PTX that nothing could assemble has not been vetted.
  if (source.language == Executable::Source::Language::Cuda || !binary.log.empty())
    cache.put(options.cache, key, encode(binary));
  return binary;
}

}  // namespace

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

/// Unless it `throws`, an error goes into the result that it belongs to.
static std::vector<Compiled> compile_each(std::vector<Executable> executables, const CompileOptions& options,
                                          bool throws) {
  std::vector<CompileUnit> units;
  std::vector<std::vector<size_t>> units_of(executables.size());
  std::map<std::string, size_t> known;
  for (size_t e = 0; e < executables.size(); ++e) {
    for (size_t s = 0; s < executables[e].sources.size(); ++s) {
      const Executable::Source& source = executables[e].sources[s];
      std::vector<std::string> kernels = kernels_in(executables[e], static_cast<int>(s));
      const auto [entry, is_new] = known.emplace(encode(source, source.text, kernels), units.size());
      if (is_new) units.push_back({&source, std::move(kernels)});
      units_of[e].push_back(entry->second);
    }
  }
  parallel_for(units.size(), [&](size_t u) {
    try {
      units[u].binary = std::make_shared<const Binary>(build_binary(*units[u].source, units[u].kernels, options));
    } catch (const InputError&) {
      units[u].error = std::current_exception();
    }
  });

  std::vector<Compiled> results;
  for (size_t e = 0; e < executables.size(); ++e) {
    Compiled& result = results.emplace_back(Compiled{std::move(executables[e])});
    try {
      for (const size_t u : units_of[e]) {
        if (!units[u].binary) std::rethrow_exception(units[u].error);
        result.binaries.push_back(units[u].binary);
      }
      pack_launches(result);
    } catch (const InputError& error) {
      if (throws) throw;
      result.binaries.clear();
      result.error = error.what();
    }
  }
  return results;
}

std::vector<Compiled> compile_all(std::vector<Executable> executables, const CompileOptions& options) {
  return compile_each(std::move(executables), options, false);
}

Compiled compile(Executable executable, const CompileOptions& options) {
  return std::move(compile_each({std::move(executable)}, options, true).front());
}

}  // namespace warpsmith
