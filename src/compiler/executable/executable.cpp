#include "compiler/executable/executable.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

void validate_buffer(const Executable& executable, const Executable::Buffer& buffer) {
  const std::array counts = {executable.inputs.size(), executable.outputs.size(), executable.scratch.size()};
  if (buffer.index < 0 || static_cast<size_t>(buffer.index) >= counts.at(static_cast<size_t>(buffer.kind))) {
    fail("there is no buffer number {} of its kind", buffer.index);
  }
}

void validate_tensor_map(const Executable& executable, const Executable::TensorMap& map) {
  validate_buffer(executable, map.buffer);
  const size_t rank = map.sizes.size();
  const int width = size_of(map.dtype);
  if (rank < 1 || rank > 5) fail("a tensor map has 1 to 5 dimensions, not {}", rank);
  if (map.strides.size() != rank || map.box.size() != rank ||
      (!map.element_strides.empty() && map.element_strides.size() != rank)) {
    fail("a tensor map of {} dimensions needs as many strides and box sizes", rank);
  }
  if (map.strides[0] != 1) fail("a tensor map's innermost stride must be 1, not {}", map.strides[0]);
  for (size_t d = 0; d < rank; ++d) {
    if (map.sizes[d] < 1 || map.sizes[d] > int64_t{1} << 32) fail("a tensor map's sizes must be from 1 to 2^32");
    if (map.box[d] < 1 || map.box[d] > 256) fail("a tensor map's box sizes must be from 1 to 256, not {}", map.box[d]);
    if (d > 0 &&
        (map.strides[d] < 0 || map.strides[d] >= (int64_t{1} << 40) / width || map.strides[d] * width % 16 != 0)) {
      fail("a tensor map's strides must be multiples of 16 bytes below 2^40, and {} elements is not", map.strides[d]);
    }
  }
  if (std::ranges::any_of(map.element_strides, [](int64_t step) { return step < 1 || step > 8; })) {
    fail("a tensor map's element strides must be from 1 to 8");
  }
  if (map.swizzle != 0 && map.swizzle != 32 && map.swizzle != 64 && map.swizzle != 128) {
    fail("a tensor map's swizzle must be 0, 32, 64 or 128 bytes, not {}", map.swizzle);
  }
  const int64_t row = map.box[0] * width;
  if (row % 16 != 0 || (map.swizzle != 0 && row > map.swizzle)) {
    fail("a tensor map's box is {} bytes wide; that must be a multiple of 16 and no more than its swizzle", row);
  }
  const TensorSpec& spec = executable.spec(map.buffer);
  if (map.offset < 0 || map.offset % 16 != 0 || spec.alignment < 16) {
    fail("a tensor map of {} must start at a multiple of 16 bytes", spec.name);
  }
}

void validate_launch(const Executable& executable, const Executable::Launch& launch) {
  if (launch.source < 0 || static_cast<size_t>(launch.source) >= executable.sources.size()) {
    fail("there is no source number {}", launch.source);
  }
  if (launch.grid[0] > INT32_MAX || launch.grid[1] > 65535 || launch.grid[2] > 65535) {
    fail("the grid ({}) is larger than (2147483647, 65535, 65535)", join(launch.grid));
  }
  const auto [x, y, z] = launch.block;
  if (x > 1024 || y > 1024 || z > 64 || x * y * z < 1 || x * y * z > 1024) {
    fail("the block ({}) must have 1 to 1024 threads, and at most 64 along z", join(launch.block));
  }
  if (launch.arguments.size() > Executable::kMaxArguments) {
    fail("it has {} arguments; the limit is {}", launch.arguments.size(), Executable::kMaxArguments);
  }
  size_t maps = 0;
  for (const auto& argument : launch.arguments) {
    if (const auto* buffer = std::get_if<Executable::Buffer>(&argument)) validate_buffer(executable, *buffer);
    if (const auto* map = std::get_if<Executable::TensorMap>(&argument)) {
      validate_tensor_map(executable, *map);
      ++maps;
    }
  }
  if (maps > Executable::kMaxTensorMaps)
    fail("it has {} tensor maps; the limit is {}", maps, Executable::kMaxTensorMaps);
}

void validate_loops(const Executable& executable) {
  std::vector<int> ends = {static_cast<int>(executable.launches.size())};
  int first = 0;
  for (const Executable::Loop& loop : executable.loops) {
    while (ends.size() > 1 && ends.back() <= loop.first) ends.pop_back();
    if (loop.first < first || loop.end <= loop.first || loop.end > ends.back() || loop.count < 1)
      fail("the loop of launches {} to {} is empty, out of order, or not inside those around it", loop.first, loop.end);
    if (loop.condition) validate_buffer(executable, *loop.condition);
    if (loop.condition && executable.spec(*loop.condition).bytes() != 1) fail("a loop's condition must be one bool");
    first = loop.first;
    ends.push_back(loop.end);
  }
}

}  // namespace

bool Executable::waits() const {
  return std::ranges::any_of(loops, [](const Loop& loop) { return loop.condition.has_value(); });
}

const TensorSpec& Executable::spec(const Buffer& buffer) const {
  if (buffer.kind == Buffer::Kind::Scratch) return scratch.at(buffer.index).spec;
  return (buffer.kind == Buffer::Kind::Input ? inputs : outputs).at(buffer.index);
}

std::optional<size_t> updated_input(const std::vector<TensorSpec>& inputs, const TensorSpec& output) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& input = inputs[i];
    if (output.name == input.name + ".new" && output.dtype == input.dtype && output.shape == input.shape) return i;
  }
  return std::nullopt;
}

std::map<size_t, size_t> updates_in_place(const Executable& executable) {
  std::map<size_t, size_t> updates;
  for (size_t o = 0; o < executable.outputs.size(); ++o) {
    const std::optional<size_t> input = updated_input(executable.inputs, executable.outputs[o]);
    const auto names_it = [&](const Executable::Argument& argument) {
      const auto* map = std::get_if<Executable::TensorMap>(&argument);
      const auto* buffer = map != nullptr ? &map->buffer : std::get_if<Executable::Buffer>(&argument);
      return buffer != nullptr && *buffer == Executable::Buffer{Executable::Buffer::Kind::Output, static_cast<int>(o)};
    };
    const auto is_given_it = [&](const Executable::Launch& launch) {
      return std::ranges::any_of(launch.arguments, names_it);
    };
    if (input && executable.inputs[*input].strides == executable.outputs[o].strides &&
        std::ranges::none_of(executable.launches, is_given_it)) {
      updates[*input] = o;
    }
  }
  return updates;
}

void validate(const Executable& executable) {
  for (const auto& [spec, offset, zeroed] : executable.scratch) {
    if (offset < 0 || offset % spec.alignment != 0 || spec.bytes() > executable.workspace_bytes - offset) {
      fail("the scratch buffer {} ({} bytes at offset {}) is misaligned or lies outside the workspace of {} bytes",
           spec.name, spec.bytes(), offset, executable.workspace_bytes);
    }
  }
  validate_loops(executable);
  for (const auto& launch : executable.launches) {
    try {
      validate_launch(executable, launch);
    } catch (const InputError& error) {
      fail("the launch of {} is illegal: {}", launch.kernel, error.what());
    }
  }
}

}  // namespace warpsmith
