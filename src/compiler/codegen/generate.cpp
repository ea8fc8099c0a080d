#include "compiler/codegen/generate.h"

#include <algorithm>

#include "compiler/codegen/cuda/kernel.h"
#include "compiler/codegen/glsl/kernel.h"
#include "compiler/schedule/overwriting.h"
#include "ir/graph.h"
#include "ir/index_text.h"

namespace warpsmith {
namespace {

using codegen::with_helpers;

void add_tensor_maps(const schedule::Kernel& kernel, const std::vector<schedule::Array>& parameters,
                     Executable::Launch& launch, Sizing::Launch& sizing) {
  for (const schedule::TensorMap& map : kernel.maps) {
    const auto array = std::ranges::find(parameters, map.array, &schedule::Array::name);
    Extents reach = map.box;
    for (size_t d = 0; d < reach.size(); ++d) reach[d] *= map.steps[d];
    sizing.maps[launch.arguments.size()] = {map.sizes, map.strides, size_of(array->dtype)};
    launch.arguments.emplace_back(
        Executable::TensorMap{std::get<Executable::Buffer>(launch.arguments[array - parameters.begin()]),
                              map.offset * size_of(array->dtype),
                              array->dtype,
                              {},
                              {},
                              reach,
                              map.swizzle,
                              product(map.steps) == 1 ? Extents() : map.steps});
  }
}

/// `launch` has a buffer for each of the kernel's parameters, and nothing else yet.
void find_overwrites(const schedule::Kernel& kernel, const std::vector<schedule::Array>& parameters,
                     Executable::Launch& launch) {
  using Buffer = Executable::Buffer;
  const auto buffer_at = [&](size_t n) -> const Buffer& { return std::get<Buffer>(launch.arguments[n]); };
  const auto places_of = [&](Buffer::Kind kind, schedule::Array::Space space) {
    std::vector<size_t> places;
    for (size_t n = 0; n < parameters.size(); ++n) {
      const auto is_it = [&](const Executable::Argument& each) { return std::get<Buffer>(each) == buffer_at(n); };
      if (buffer_at(n).kind == kind && parameters[n].space == space &&
          std::ranges::count_if(launch.arguments, is_it) == 1)
        places.push_back(n);
    }
    return places;
  };
  const std::vector<size_t> inputs = places_of(Buffer::Kind::Input, schedule::Array::Space::Read);
  for (const size_t written : places_of(Buffer::Kind::Scratch, schedule::Array::Space::Written)) {
    const schedule::Array& to = parameters[written];
    for (const size_t read : inputs) {
      const schedule::Array& from = parameters[read];
      if (size_of(from.dtype) == size_of(to.dtype) && from.elements == to.elements &&
          reads_only_its_own(kernel, from.name, to.name))
        launch.may_overwrite.emplace_back(buffer_at(read).index, buffer_at(written).index);
    }
  }
}

/// The type and layout of each parameter, as the kernel's first launch has them.
std::vector<std::string> parameter_remarks(const Schedule& schedule, const schedule::Kernel& kernel) {
  std::vector<std::string> remarks;
  const auto launch = std::ranges::find(schedule.launches, kernel.name, &schedule::Launch::kernel);
  if (launch == schedule.launches.end()) return remarks;
  for (const std::string& argument : launch->arguments) {
    const schedule::Buffer& buffer = *std::ranges::find(schedule.buffers, argument, &schedule::Buffer::name);
    const Shape shape = buffer.spec.sized_shape();
    const Shape strides = buffer.spec.sized_strides();
    remarks.push_back(fmt::format("{}[{}]{}{}", name_of(buffer.spec.dtype), text_of(shape),
                                  strides == row_major_strides(shape) ? "" : " with strides [" + text_of(strides) + "]",
                                  buffer.kind == schedule::Buffer::Kind::Scratch ? " in the workspace" : ""));
  }
  return remarks;
}

}  // namespace

std::map<std::string, Executable::Buffer> executable_buffers(const Schedule& schedule) {
  using Kind = Executable::Buffer::Kind;
  constexpr Kind kKinds[] = {Kind::Input, Kind::Output, Kind::Scratch};
  std::map<schedule::Buffer::Kind, int> counts;
  std::map<std::string, Executable::Buffer> buffers;
  for (const schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != schedule::Buffer::Kind::Slice)
      buffers[buffer.name] = {kKinds[static_cast<int>(buffer.kind)], counts[buffer.kind]++};
  }
  for (const schedule::Buffer& slice : schedule.buffers) {
    if (slice.kind != schedule::Buffer::Kind::Slice) continue;
    Executable::Buffer& buffer = buffers[slice.name] = buffers.at(slice.whole);
    buffer.offset = slice.offset * size_of(slice.spec.dtype);
    for (const int64_t step : slice.steps) buffer.steps.push_back(step * size_of(slice.spec.dtype));
  }
  return buffers;
}

Executable generate(const Schedule& schedule, const Target& target, Sources sources, Sizing* kept,
                    const ModelNames& names) {
  const std::vector<schedule::Facts> facts = validate(schedule, target);
  Executable executable;
  Sizing sizing{schedule.sizes};
  const auto buffers = executable_buffers(schedule);
  for (const schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind == schedule::Buffer::Kind::Slice) continue;
    std::array{&sizing.inputs, &sizing.outputs, &sizing.scratch}[static_cast<int>(buffer.kind)]->push_back(buffer.spec);
  }
  for (const schedule::Loop& loop : schedule.loops) {
    executable.loops.push_back({loop.first, loop.end, loop.count});
    if (!loop.condition.empty()) executable.loops.back().condition = buffers.at(loop.condition);
  }
  executable.inputs.resize(sizing.inputs.size());
  executable.outputs.resize(sizing.outputs.size());
  executable.scratch.resize(sizing.scratch.size());

  std::map<std::string, Executable::Launch> launches;
  std::map<std::string, int> kernels;
  const bool glsl = target.features().glsl;
  const bool in_one_source = sources == Sources::Single && !glsl;  // a shader has one entry point
  std::string summaries;
  std::string all_kernels;
  for (int n = 0; n < std::ssize(schedule.kernels); ++n) {
    const schedule::Kernel& kernel = schedule.kernels[n];
    const bool explains = sources == Sources::Single;
    const codegen::Legend legend =
        explains ? codegen::Legend{names, parameter_remarks(schedule, kernel)} : codegen::Legend();
    if (glsl) {
      executable.sources.push_back({kernel.name + ".comp",
                                    codegen::shader_text(kernel, facts[n], target, explains ? &legend : nullptr),
                                    Executable::Source::Language::Glsl});
    } else if (in_one_source) {
      summaries += codegen::Writer(kernel, facts[n], codegen::cuda_spelling(), names).summary();
      all_kernels += (n == 0 ? "" : "\n") + codegen::kernel_text(kernel, facts[n], &legend);
    } else {
      executable.sources.push_back(
          {kernel.name + ".cu", with_helpers(codegen::kernel_text(kernel, facts[n], nullptr))});
    }
    kernels[kernel.name] = n;
    launches[kernel.name] = {.source = in_one_source ? 0 : n,
                             .kernel = codegen::kernel_symbol(kernel),
                             .block = {static_cast<uint32_t>(volume(kernel.threads)), 1, 1},
                             .shared_bytes = static_cast<uint32_t>(facts[n].shared_bytes),
                             .dependent = true};
  }
  if (in_one_source) executable.sources.push_back({"kernel.cu", summaries + with_helpers(all_kernels)});

  for (const schedule::Launch& launch : schedule.launches) {
    Executable::Launch& bound = executable.launches.emplace_back(launches.at(launch.kernel));
    for (const std::string& argument : launch.arguments) bound.arguments.emplace_back(buffers.at(argument));
    const int kernel = kernels.at(launch.kernel);
    const std::vector<schedule::Array> parameters = schedule.kernels[kernel].parameters();
    for (size_t n = 0; n < parameters.size(); ++n) {
      if (parameters[n].space == schedule::Array::Space::Written)
        bound.written.push_back(buffers.at(launch.arguments[n]));
    }
    find_overwrites(schedule.kernels[kernel], parameters, bound);
    Sizing::Launch& sized = sizing.launches.emplace_back(Sizing::Launch{length_of(schedule.kernels[kernel].grid)});
    add_tensor_maps(schedule.kernels[kernel], parameters, bound, sized);
    for (const auto& [name, size] : facts[kernel].sizes) {
      sized.numbers[bound.arguments.size()] = size;
      bound.arguments.emplace_back(int64_t{0});
    }
  }
  sizing.apply(executable, {});
  if (kept != nullptr) *kept = std::move(sizing);
  return executable;
}

}  // namespace warpsmith
