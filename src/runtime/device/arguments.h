#pragma once

#include <array>
#include <functional>
#include <vector>

#include "runtime/device/device.h"

namespace warpsmith {

/// The addresses of one run.
struct RunPointers {
  InputPointers inputs;
  OutputPointers outputs;
  void* workspace;
  std::span<const int64_t> steps;  // that the loops around a launch have taken
};

/// A place in one of a run's buffers.
struct Address {
  Executable::Buffer::Kind kind = Executable::Buffer::Kind::Input;
  int index = 0;
  int64_t offset = 0;
  Extents steps;  // as a buffer's

  char* in(const RunPointers& run) const {
    using Kind = Executable::Buffer::Kind;
    void* base = kind == Kind::Input    ? const_cast<void*>(run.inputs[index])
                 : kind == Kind::Output ? run.outputs[index]
                                        : run.workspace;
    char* address = static_cast<char*>(base) + offset;
    for (size_t n = 0; n < steps.size() && n < run.steps.size(); ++n) address += steps[n] * run.steps[n];
    return address;
  }
};

Address address_of(const Executable& executable, const Executable::Buffer& buffer, int64_t offset = 0);

/// A tensor map as the arguments of cuTensorMapEncodeTiled.
struct PackedTensorMap {
  int element_type = 0;
  int swizzle = 0;
  uint32_t rank = 0;
  std::array<uint64_t, 5> sizes = {};
  std::array<uint64_t, 4> byte_strides = {};
  std::array<uint32_t, 5> box = {};
  std::array<uint32_t, 5> element_strides = {};
};

/// A launch with all the work done that does not depend on a run's addresses.
struct PackedLaunch {
  struct Argument {
    enum class Kind : uint8_t { Number, Pointer, TensorMap };
    Kind kind = Kind::Number;
    uint64_t bits = 0;  // a number in its parameter's type, or an index into `maps`
    Address address;
  };
  struct Clear {
    Address address;
    int64_t bytes = 0;
  };

  size_t index = 0;  // in Executable::launches
  std::vector<Argument> arguments;
  std::vector<PackedTensorMap> maps;
  std::vector<Clear> clears;  // to be zeroed first
};

/// The launches with a grid that is not empty. An InputError if one is illegal or does not fit its kernel.
std::vector<PackedLaunch> pack_launches(const Compiled& compiled);

/// A while loop that is about to start.
struct WhileLoop {
  const Executable::Loop& which;
  const RunPointers& pointers;
  const char* condition;
  bool is_innermost;  // no while loop in it has more than one step
  std::function<void()> step;
};

/// Says how far it has had the device take the loop.
enum class Repeated : uint8_t { NotAtAll, ToItsEnd, ToItsEndOrLimit };
using RepeatOnDevice = std::function<Repeated(const WhileLoop&)>;

/// Calls `launch` with places in `launches`, in running order and once for each step of the loops around. `holds` reads
/// a loop's condition. An InputError if one still holds at the loop's limit. `on_device` is offered it first.
void run_launches(const Executable& executable, std::span<const PackedLaunch> launches, const RunPointers& run,
                  const std::function<void(size_t, const RunPointers&)>& launch,
                  const std::function<bool(const char*)>& holds, const RepeatOnDevice& on_device = nullptr);

/// An InputError unless `run` has as many pointers as `executable` needs, each aligned as its tensor promises.
void check_pointers(const Executable& executable, const RunPointers& run);

}  // namespace warpsmith
