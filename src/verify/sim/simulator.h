#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verify/sim/report.h"

namespace warpsmith::sim {

using Dim3 = std::array<uint32_t, 3>;

/// A range of the caller's memory that kernels may use. A global address is a host pointer into one.
struct Allocation {
  std::string name;
  void* data = nullptr;
  size_t bytes = 0;
  bool read_only = false;
  /// When false, reading a byte that no launch has written is a finding, if hazards are on.
  bool initialised = true;
};

/// Global memory. It owns no data, and remembers from one launch to the next which bytes have been written.
class Memory {
 public:
  Memory();
  ~Memory();
  Memory(Memory&&) noexcept;
  Memory& operator=(Memory&&) noexcept;

  /// Ranges that overlap (aliased tensors) are joined, and are then writable or initialised if either was.
  void add(Allocation allocation);

  struct Ranges;
  Ranges& ranges() { return *ranges_; }

 private:
  std::unique_ptr<Ranges> ranges_;
};

struct Parameter {
  /// `Bytes` is a structure passed by value, such as a tensor map. PTX declares most integers and pointers unsigned.
  enum class Kind : uint8_t { Integer, Float, Bytes };
  std::string name;
  Kind kind = Kind::Integer;
  uint32_t size = 0;
  uint32_t offset = 0;  // in Launch::parameters
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  std::optional<Dim3> cluster;         // .reqnctapercluster
  std::optional<Dim3> required_block;  // .reqntid
  std::optional<Dim3> max_block;       // .maxntid
};

/// Loaded PTX, with its own `.global` and `.const` variables.
class Module {
 public:
  /// Malformed PTX is an InputError that starts with "origin:line:column: ".
  Module(std::string_view ptx, std::string origin);
  ~Module();
  Module(Module&&) noexcept;
  Module& operator=(Module&&) noexcept;

  const std::vector<Kernel>& kernels() const;
  /// An unknown name is an InputError that lists the kernels.
  const Kernel& kernel(std::string_view name) const;

  struct Loaded;
  Loaded& loaded() const { return *loaded_; }

 private:
  std::unique_ptr<Loaded> loaded_;
};

struct Launch {
  std::string kernel;
  Dim3 grid = {1, 1, 1};  // in blocks
  Dim3 block = {1, 1, 1};
  uint32_t shared_bytes = 0;    // dynamic
  std::optional<Dim3> cluster;  // by default the kernel's attribute, or one block
  std::vector<std::byte> parameters;
  bool dependent = false;  // from sm_90 on, it may start before the launch ahead of it has ended
};

struct Options {
  /// Races, asynchronous ownership and uninitialised reads. Bounds, alignment and deadlock are always checked.
  bool hazards = true;
  /// The most instructions that the warps of one block may run between them. Past it the launch is Undecided.
  uint64_t step_limit = 100'000'000;
  /// When not 0, about this many blocks run, spread evenly over the grid, with the first and the last among them.
  uint64_t sample_blocks = 0;
  /// Host threads; 0 means one a core.
  int threads = 0;
  /// The most that the simulator allocates for registers, local and shared memory and hazard tracking.
  uint64_t memory_limit = uint64_t{8} << 30;
  /// Triton has spare threads of a block load what only one needs and stores. A load from global memory that races
  /// within its block is then a finding only if its value reaches global memory.
  bool replicated_loads = false;
};

/// Runs one kernel to its end, or to a finding that stops it. A launch that a GPU would refuse is an InputError.
/// An instruction that is not supported, or a limit that is hit, is Undecided.
Report run(const Module& module, const Launch& launch, Memory& memory, const Options& options = {});

}  // namespace warpsmith::sim
