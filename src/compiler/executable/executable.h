#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/support/tensor_spec.h"

namespace warpsmith {

/// Device code with everything needed to run it at fixed shapes. It knows nothing of where the code came from.
struct Executable {
  static constexpr size_t kMaxArguments = 512;
  static constexpr size_t kMaxTensorMaps = 24;
  /// Vulkan promises no more blocks along an axis. A longer grid runs as rows of this many, of which the last is full
  /// too.
  static constexpr uint32_t kVulkanGridRow = 65535;

  /// Memory that lives for one run, at `offset` bytes into a workspace. Buffers whose lives don't meet may overlap.
  struct Scratch {
    TensorSpec spec;
    int64_t offset = 0;
    bool zeroed = false;  // cleared just before the first launch that names it; otherwise it holds anything
  };

  struct Buffer {
    enum class Kind : uint8_t { Input, Output, Scratch };
    Kind kind = Kind::Input;
    int index = 0;
    int64_t offset = 0;  // bytes into it
    Extents steps;       // the bytes by which that moves with each step of the loops around, the outermost first

    /// Wherever they point within it.
    bool operator==(const Buffer& other) const { return kind == other.kind && index == other.index; }
  };

  /// A tiled TMA descriptor, for a `const __grid_constant__` parameter of 128 bytes. Every list has one entry a
  /// dimension, innermost first, as the instructions' coordinates are. Elements out of bounds read as zero.
  struct TensorMap {
    Buffer buffer;
    int64_t offset = 0;  // bytes into the buffer
    DType dtype = DType::F32;
    Extents sizes;
    Extents strides;  // in elements; the first is 1
    Extents box;
    int swizzle = 0;          // bytes: 0, 32, 64 or 128
    Extents element_strides;  // empty means all 1
  };

  /// A number takes the type of the kernel's parameter.
  using Argument = std::variant<Buffer, int64_t, double, TensorMap>;

  struct Launch {
    int source = 0;
    std::string kernel;
    std::array<uint32_t, 3> grid = {1, 1, 1};
    std::array<uint32_t, 3> block = {1, 1, 1};
    uint32_t shared_bytes = 0;  // dynamic; a cluster's size is an attribute of the kernel
    std::vector<Argument> arguments;
    /// Programmatic dependent launch: the kernel may start before the one ahead of it on the stream has ended, so it
    /// must run `griddepcontrol.wait` before it touches global memory. Ignored below sm_90.
    bool dependent = false;
    std::vector<Buffer> written;  // known only for generated code
    /// Its blocks wait for each other, so it starts only once all can be resident. It is not also dependent.
    bool cooperative = false;
    /// Pairs of an input and a scratch buffer, where the launch is right if it writes the second over the first.
    std::vector<std::pair<int, int>> may_overwrite;
  };

  struct Loop;  // clang can't make an optional Buffer until this class is complete

  /// One translation unit. Sources compile side by side and are cached one by one.
  struct Source {
    enum class Language : uint8_t { Cuda, Ptx, Glsl };
    std::string name;
    std::string text;
    Language language = Language::Cuda;
  };

  std::vector<Source> sources;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<Scratch> scratch;
  int64_t workspace_bytes = 0;
  std::vector<Launch> launches;
  std::vector<Loop> loops;  // each before those inside it and after it

  const TensorSpec& spec(const Buffer& buffer) const;
  /// Whether a run waits for the device, unless a CUDA graph holds it.
  bool waits() const;
};

/// The launches from `first` to just before `end` run `count` times. With a condition, which is a bool in memory,
/// they run for as long as it holds: the host or a CUDA graph reads it before each step, and `count` is a limit.
struct Executable::Loop {
  int first = 0;
  int end = 0;
  int64_t count = 1;
  std::optional<Buffer> condition;
};

/// Throws an InputError that names the launch if an index, a grid, a block, a scratch buffer, a tensor map or a
/// loop is illegal.
void validate(const Executable& executable);

/// The input whose new value an output is, by its name: "NAME.new".
std::optional<size_t> updated_input(const std::vector<TensorSpec>& inputs, const TensorSpec& output);

/// For each input that the launches update in place, the output that stands for its new value. Launches that are
/// given that output write it instead, and leave the input alone.
std::map<size_t, size_t> updates_in_place(const Executable& executable);

/// Gives each scratch buffer an offset, so that buffers share memory unless some launch falls within both their lives.
void plan_workspace(Executable& executable);

}  // namespace warpsmith
