#include "verify/devices/simulated_launch.h"

#include <algorithm>
#include <cstring>

#include "ir/support/text.h"
#include "verify/sim/tensor_map.h"

namespace warpsmith {
namespace {

std::array<std::byte, 128> argument_bytes(const PackedLaunch& packed, const PackedLaunch::Argument& argument,
                                          const RunPointers& pointers) {
  using Kind = PackedLaunch::Argument::Kind;
  if (argument.kind == Kind::TensorMap) {
    const PackedTensorMap& map = packed.maps[argument.bits];
    const auto first = [](const auto& items, size_t count) {
      return std::vector(items.begin(), items.begin() + count);
    };
    return sim::encode_tensor_map(
        {static_cast<sim::TensorMapSpec::Element>(map.element_type), argument.address.in(pointers),
         first(map.sizes, map.rank), first(map.byte_strides, map.rank - 1), first(map.box, map.rank),
         first(map.element_strides, map.rank), static_cast<sim::TensorMapSpec::Swizzle>(map.swizzle)});
  }
  const uint64_t bits =
      argument.kind == Kind::Number ? argument.bits : reinterpret_cast<uintptr_t>(argument.address.in(pointers));
  std::array<std::byte, 128> bytes = {};
  std::memcpy(bytes.data(), &bits, sizeof bits);
  return bytes;
}

}  // namespace

void add_tensors(sim::Memory& memory, const Executable& executable, const RunPointers& run, bool writable_inputs) {
  const auto add = [&](const TensorSpec& spec, void* data, bool read_only, bool initialised) {
    if (spec.bytes() > 0) memory.add({spec.name, data, static_cast<size_t>(spec.bytes()), read_only, initialised});
  };
  const std::map<size_t, size_t> updates = updates_in_place(executable);
  for (size_t i = 0; i < run.inputs.size(); ++i)
    add(executable.inputs[i], const_cast<void*>(run.inputs[i]), !writable_inputs && !updates.contains(i), true);
  std::vector<bool> is_given(run.outputs.size(), true);
  for (const auto& [input, output] : updates) is_given[output] = false;
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    if (is_given[i]) add(executable.outputs[i], run.outputs[i], false, false);
  }
  for (const auto& [spec, offset, zeroed] : executable.scratch)
    add(spec, static_cast<char*>(run.workspace) + offset, false, zeroed);
}

sim::Report simulate(const Compiled& compiled, const PackedLaunch& packed, const sim::Module& module,
                     const RunPointers& pointers, sim::Memory& memory, const sim::Options& options) {
  const Executable::Launch& launch = compiled.executable.launches[packed.index];
  const sim::Kernel& kernel = module.kernel(compiled.kernel(launch).symbol);
  std::vector<std::byte> parameters(kernel.parameter_bytes);
  for (size_t i = 0; i < packed.arguments.size(); ++i) {
    const auto bytes = argument_bytes(packed, packed.arguments[i], pointers);
    const sim::Parameter& parameter = kernel.parameters.at(i);
    std::copy_n(bytes.begin(), std::min<size_t>(parameter.size, bytes.size()), parameters.begin() + parameter.offset);
  }
  return sim::run(module,
                  {.kernel = kernel.name,
                   .grid = launch.grid,
                   .block = launch.block,
                   .shared_bytes = launch.shared_bytes,
                   .parameters = std::move(parameters),
                   .dependent = launch.dependent},
                  memory, options);
}

Diagnosis diagnosis_of(std::span<const sim::Finding> findings) {
  std::vector<std::string> symptoms = {"simulated"};
  for (const sim::Finding& finding : findings) symptoms.emplace_back(name_of(finding.kind));
  return Diagnosis::named(name_of(Failure::Hazard), symptoms);
}

void throw_findings(std::string_view where, std::span<const sim::Finding> findings) {
  constexpr size_t kMostShown = 3;
  findings = findings.first(std::min(findings.size(), kMostShown));
  fail_with<KernelFault>(diagnosis_of(findings), "{}: {}", where, join(findings, "\n", sim::describe));
}

}  // namespace warpsmith
