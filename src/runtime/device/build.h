#pragma once

#include "runtime/device/includes.h"
#include "runtime/device/wire.h"

namespace warpsmith {

/// All that a compiler is given for one source, and so all that its binary depends on beside the compiler itself.
struct Build {
  Executable::Source::Language language = Executable::Source::Language::Cuda;
  std::string name;
  Includes source;
  std::vector<std::string> kernels;
  std::vector<std::string> flags;
};

inline auto fields(SourceFile& v) { return std::tie(v.name, v.text); }
inline auto fields(Includes& v) { return std::tie(v.text, v.headers, v.toolkit_digest); }
inline auto fields(Build& v) { return std::tie(v.language, v.name, v.source, v.kernels, v.flags); }

/// Gives the PTX, the machine code, the log, and each kernel's symbol. An InputError holds the log.
Binary run_build(const Build& build);

/// ptxas's report on a PTX source, by way of nvJitLink. Empty if that library is missing, or older than the PTX.
std::string assemble(const Build& build);

}  // namespace warpsmith
