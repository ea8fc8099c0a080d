#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/executable/executable.h"
#include "ir/support/target.h"

namespace warpsmith {

/// What the assembler gave a kernel.
struct Resources {
  int registers = 0;     // for each thread
  int shared_bytes = 0;  // static
  int stack_bytes = 0;
  int spill_bytes = 0;  // stored
};

struct KernelInfo {
  struct Parameter {
    enum class Kind : uint8_t { Integer, Real, Bytes };
    Kind kind = Kind::Integer;
    int bytes = 0;
  };

  std::string name;    // as launches spell it
  std::string symbol;  // as the PTX does
  std::vector<Parameter> parameters;
  std::optional<Resources> resources;  // known where machine code was made
};

/// One compiled source.
struct Binary {
  std::string name;
  std::string key;  // a digest of its code
  std::string ptx;
  std::string cubin;  // empty for a PTX source, and without CompileOptions::machine_code
  std::string spirv;  // of a GLSL source, in the place of those two
  std::string log;
  std::vector<KernelInfo> kernels;

  const KernelInfo& kernel(std::string_view kernel_name) const;
};

/// An executable with a binary for each of its sources.
struct Compiled {
  Executable executable;
  std::vector<std::shared_ptr<const Binary>> binaries;
  std::string error;  // from `compile_all`: the compiler's message, and then there are no binaries

  const KernelInfo& kernel(const Executable::Launch& launch) const;
};

struct Build;

struct CompileOptions {
  using Builder = std::function<Binary(const Build&)>;

  Target target;
  bool machine_code = true;   // the simulator needs only PTX, which takes about half the time
  bool line_info = false;     // source lines in the simulator's findings and in profiles
  bool assemble_ptx = false;  // ptxas vets a PTX source too, where no driver will
  Builder builder;            // runs the compiler on what the cache lacks; by default in this process
  std::string_view cache = "binaries";
};

/// Compiles the sources side by side, through the cache. A source that does not compile, or a launch that does not fit
/// its kernel, is an InputError; a missing NVRTC is Undecided. Safe from several threads.
Compiled compile(Executable executable, const CompileOptions& options);
/// The same for many, on all cores, with equal sources compiled once. An InputError goes to that result's `error`.
std::vector<Compiled> compile_all(std::vector<Executable> executables, const CompileOptions& options);

/// Adds a folder that may hold NVIDIA's wheels (`site-packages/nvidia`), to be searched for NVRTC and CUDA's headers.
void add_nvidia_folder(const std::string& folder);
/// Like "NVRTC 13.0", for cache keys. Undecided if there is none.
std::string compiler_version();

/// An InputError if the target does not run that language.
void check_language(const Executable::Source& source, const Target& target);

}  // namespace warpsmith
