#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/device/compile.h"
#include "verify/sim/simulator.h"

namespace warpsmith {

struct CheckOptions {
  Target target;
  /// The most instructions that the warps of one block may run between them.
  uint64_t step_limit = sim::Options{}.step_limit;
  /// When not 0, about this many blocks of each launch run.
  uint64_t sample_blocks = 0;
  /// Integer buffers hold random values from 0 up to this. Zeros suit indices, counters and flags alike.
  int64_t integers_below = 1;
  /// For Triton's code; see sim::Options.
  bool replicated_loads = false;
};

/// What the simulator saw of a file's launches.
struct CheckReport {
  static constexpr int kVersion = 1;

  struct Launch {
    std::string kernel;
    sim::Dim3 grid;
    sim::Dim3 block;
    sim::Report report;
  };

  std::string name;
  std::vector<Launch> launches;  // those that ran, in order
  size_t launches_left = 0;      // those that a finding or `undecided` kept from running
  std::string undecided;         // why the next launch could not be run to its end

  size_t count_findings() const;
  /// "hazards", else "undecided", else "clean".
  std::string_view outcome() const;
};

std::string to_text(const CheckReport& report);
std::string to_json_text(const CheckReport& report);

/// "sm_80", "sm_90a", ...; any other is an InputError.
Target target_named(std::string_view architecture);
/// "f32[4, 8]" or "weight=f32[4, 8]"; `name` serves if the text has none.
TensorSpec tensor_from_text(std::string_view text, const std::string& name);

/// Compiles a `.cu` or `.ptx` text for the simulator, with the launches of its launch lines. What ptxas refuses is an
/// InputError, since the simulator takes more. PTX that has been `assembled` already is spared that.
Compiled compile_for_check(const std::string& name, std::string text, const Target& target = {},
                           std::vector<TensorSpec> inputs = {}, std::vector<TensorSpec> outputs = {},
                           bool assembled = false);

/// Runs the launches with hazard detection, on buffers of its own. Inputs are read-only and outputs start unwritten.
CheckReport check(const Compiled& compiled, const CheckOptions& options = {});
/// The same on the caller's host memory, one pointer for each input. The kernels may write to it.
CheckReport check_in_place(const Compiled& compiled, std::span<void* const> tensors, const CheckOptions& options = {});

}  // namespace warpsmith
