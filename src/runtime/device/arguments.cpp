#include "runtime/device/arguments.h"

#include <algorithm>
#include <bit>

#include "ir/support/error.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith {
namespace {

using Parameter = KernelInfo::Parameter;

std::string parameter_text(Parameter parameter) {
  if (parameter.kind == Parameter::Kind::Bytes) return fmt::format("a structure of {} bytes", parameter.bytes);
  return fmt::format("a {}-bit {}", 8 * parameter.bytes, parameter.kind == Parameter::Kind::Real ? "float" : "integer");
}

uint64_t pack_real(double value, Parameter parameter) {
  if (parameter.kind != Parameter::Kind::Real || parameter.bytes < 4) {
    fail("{} is given for {}", value, parameter_text(parameter));
  }
  return parameter.bytes == 8 ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value));
}

uint64_t pack_integer(int64_t value, Parameter parameter) {
  if (parameter.kind != Parameter::Kind::Integer) return pack_real(static_cast<double>(value), parameter);
  // PTX does not say whether the parameter is signed.
  const int bits = 8 * parameter.bytes;
  if (bits < 1 || bits > 64 || (bits < 64 && (value >= int64_t{1} << bits || value < -(int64_t{1} << (bits - 1))))) {
    fail("{} does not fit in {}", value, parameter_text(parameter));
  }
  return value;
}

PackedTensorMap pack_tensor_map(const Executable::TensorMap& map) {
  // CUtensorMapDataType, in the order of DType.
  constexpr std::array kElementTypes = {0, 0, 0, 1, 3, 5, 0, 0, 0, 6, 9, 7, 8};
  PackedTensorMap packed{.element_type = kElementTypes.at(static_cast<size_t>(map.dtype)),
                         .swizzle = static_cast<int>(std::bit_width(static_cast<unsigned>(map.swizzle / 32))),
                         .rank = static_cast<uint32_t>(map.sizes.size())};
  for (size_t d = 0; d < packed.rank; ++d) {
    packed.sizes[d] = map.sizes[d];
    if (d > 0) packed.byte_strides[d - 1] = map.strides[d] * size_of(map.dtype);
    packed.box[d] = map.box[d];
    packed.element_strides[d] = map.element_strides.empty() ? 1 : map.element_strides[d];
  }
  return packed;
}

PackedLaunch::Argument pack_argument(const Executable& executable, const Executable::Argument& argument,
                                     Parameter parameter, std::vector<PackedTensorMap>& maps) {
  using Kind = PackedLaunch::Argument::Kind;
  if (const auto* integer = std::get_if<int64_t>(&argument)) return {Kind::Number, pack_integer(*integer, parameter)};
  if (const auto* real = std::get_if<double>(&argument)) return {Kind::Number, pack_real(*real, parameter)};
  if (const auto* buffer = std::get_if<Executable::Buffer>(&argument)) {
    if (parameter.kind == Parameter::Kind::Real || parameter.bytes != 8) {
      fail("the tensor {} is given for {}", executable.spec(*buffer).name, parameter_text(parameter));
    }
    return {Kind::Pointer, 0, address_of(executable, *buffer)};
  }
  const auto& map = std::get<Executable::TensorMap>(argument);
  if (parameter.bytes != 128) fail("a tensor map, which has 128 bytes, is given for {}", parameter_text(parameter));
  maps.push_back(pack_tensor_map(map));
  return {Kind::TensorMap, maps.size() - 1, address_of(executable, map.buffer, map.offset)};
}

void check_alignment(const TensorSpec& spec, const void* pointer) {
  if ((reinterpret_cast<uintptr_t>(pointer) & (spec.alignment - 1)) != 0 && spec.numel() > 0) {
    fail("the kernels were made for a tensor {} that is aligned to {} bytes, and it is not", spec.name, spec.alignment);
  }
}

class LaunchOrder {
 public:
  const Executable& executable;
  std::span<const PackedLaunch> launches;
  RunPointers pointers;
  const std::function<void(size_t, const RunPointers&)>& launch;
  const std::function<bool(const char*)>& holds;
  const RepeatOnDevice& on_device;
  Extents steps;

  /// The launches from `first` to just before `end`, whose loops are among those from `next_loop` on.
  void run(int first, int end, size_t next_loop) {
    for (; next_loop < executable.loops.size() && executable.loops[next_loop].first < end; ++next_loop) {
      const Executable::Loop& loop = executable.loops[next_loop];
      if (loop.first < first) continue;
      run_straight(first, loop.first);
      repeat(loop, next_loop + 1);
      first = loop.end;
    }
    run_straight(first, end);
  }

 private:
  const RunPointers& now() {
    pointers.steps = steps;
    return pointers;
  }

  void run_straight(size_t first, size_t end) {
    size_t n = std::ranges::lower_bound(launches, first, {}, &PackedLaunch::index) - launches.begin();
    for (; n < launches.size() && launches[n].index < end; ++n) launch(n, now());
  }

  void repeat_while(const Executable::Loop& loop, const std::function<void()>& step) {
    const auto is_inside = [&](const Executable::Loop& other) {
      return &other > &loop && other.first < loop.end && other.condition && other.count > 1;
    };
    const bool is_innermost = std::ranges::none_of(executable.loops, is_inside);
    const char* condition = address_of(executable, *loop.condition).in(now());
    const Repeated repeated = on_device ? on_device({loop, now(), condition, is_innermost, step}) : Repeated::NotAtAll;
    for (int64_t taken = 0; repeated != Repeated::ToItsEnd && holds(condition); ++taken) {
      if (repeated == Repeated::ToItsEndOrLimit || taken == loop.count)
        fail("a while loop has not ended after {} steps, which is its limit", loop.count);
      step();
    }
  }

  void repeat(const Executable::Loop& loop, size_t next_loop) {
    const auto step = [&] { run(loop.first, loop.end, next_loop); };
    steps.push_back(0);
    for (; !loop.condition && steps.back() < loop.count; ++steps.back()) step();
    if (loop.condition) repeat_while(loop, step);
    steps.pop_back();
  }
};

}  // namespace

Address address_of(const Executable& executable, const Executable::Buffer& buffer, int64_t offset) {
  if (buffer.kind == Executable::Buffer::Kind::Scratch) offset += executable.scratch[buffer.index].offset;
  return {buffer.kind, buffer.index, offset + buffer.offset, buffer.steps};
}

void run_launches(const Executable& executable, std::span<const PackedLaunch> launches, const RunPointers& run,
                  const std::function<void(size_t, const RunPointers&)>& launch,
                  const std::function<bool(const char*)>& holds, const RepeatOnDevice& on_device) {
  LaunchOrder{executable, launches, run, launch, holds, on_device}.run(0, static_cast<int>(executable.launches.size()),
                                                                       0);
}

std::vector<PackedLaunch> pack_launches(const Compiled& compiled) {
  const Executable& executable = compiled.executable;
  if (!compiled.error.empty()) throw InputError(compiled.error);
  validate(executable);
  std::vector<PackedLaunch> launches;
  std::vector<bool> cleared(executable.scratch.size());
  for (size_t i = 0; i < executable.launches.size(); ++i) {
    const Executable::Launch& launch = executable.launches[i];
    const std::vector<Parameter>& parameters = compiled.kernel(launch).parameters;
    if (parameters.size() != launch.arguments.size()) {
      fail_with({.symptoms = {Symptom::Arguments}}, "{} takes {} arguments, and its launch gives {}", launch.kernel,
                parameters.size(), launch.arguments.size());
    }
    PackedLaunch packed{.index = i};
    for (size_t a = 0; a < parameters.size(); ++a) {
      try {
        packed.arguments.push_back(pack_argument(executable, launch.arguments[a], parameters[a], packed.maps));
      } catch (const InputError& error) {
        fail_with({.symptoms = {Symptom::Arguments}}, "argument {} of {}: {}", a + 1, launch.kernel, error.what());
      }
    }
    if (std::ranges::count(launch.grid, 0U) > 0) continue;
    for (const PackedLaunch::Argument& argument : packed.arguments) {
      const int s = argument.address.index;
      if (argument.address.kind != Executable::Buffer::Kind::Scratch || cleared[s]) continue;
      cleared[s] = true;
      const Executable::Scratch& scratch = executable.scratch[s];
      if (scratch.zeroed) packed.clears.push_back({{argument.address.kind, s, scratch.offset}, scratch.spec.bytes()});
    }
    launches.push_back(std::move(packed));
  }
  return launches;
}

void check_pointers(const Executable& executable, const RunPointers& run) {
  if (run.inputs.size() != executable.inputs.size() || run.outputs.size() != executable.outputs.size()) {
    fail("the kernels take {} inputs and {} outputs, not {} and {}", executable.inputs.size(),
         executable.outputs.size(), run.inputs.size(), run.outputs.size());
  }
  if (run.workspace == nullptr && executable.workspace_bytes > 0) {
    fail("the kernels need a workspace of {} bytes", executable.workspace_bytes);
  }
  for (size_t i = 0; i < run.inputs.size(); ++i) check_alignment(executable.inputs[i], run.inputs[i]);
  for (size_t i = 0; i < run.outputs.size(); ++i) check_alignment(executable.outputs[i], run.outputs[i]);
}

}  // namespace warpsmith
