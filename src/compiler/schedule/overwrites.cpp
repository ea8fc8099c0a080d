#include "compiler/schedule/overwrites.h"

#include <algorithm>

#include "compiler/schedule/statement.h"

namespace warpsmith {
namespace schedule {
namespace {

/// The loads of `read` that a store to `written` follows in their block, at the same place and under the same guard.
int loads_before_own_store(const Block& block, const std::string& read, const std::string& written) {
  int count = 0;
  for (auto statement = block.begin(); statement != block.end(); ++statement) {
    const auto count_in_body = [&](const auto& x) {
      if constexpr (requires { x.body; }) count += loads_before_own_store(x.body, read, written);
    };
    std::visit(count_in_body, statement->action);
    const auto* load = std::get_if<Load>(&statement->action);
    if (load == nullptr || load->from.buffer != read) continue;
    count += std::any_of(statement, block.end(), [&](const Statement& later) {
      const auto* store = std::get_if<Store>(&later.action);
      return store != nullptr && store->to.buffer == written && store->to.offset == load->from.offset &&
             store->guard == load->guard && !store->reducer;
    });
  }
  return count;
}

bool reads_only_its_own(const Kernel& kernel, const std::string& read, const std::string& written) {
  UseCounts uses;
  count_uses(kernel.body, uses);
  return std::ranges::count(kernel.maps, read, &TensorMap::array) == 0 &&
         uses[read] == loads_before_own_store(kernel.body, read, written);
}

bool may_share(const Schedule& schedule, const Buffer& output, const Buffer& input) {
  const SizedTensor& from = input.spec;
  const SizedTensor& to = output.spec;
  if (from.dtype != to.dtype || from.sized_shape() != to.sized_shape() || from.sized_strides() != to.sized_strides() ||
      from.alignment < to.alignment)
    return false;
  bool overwritten = false;
  for (const Launch& launch : schedule.launches) {
    const auto place_of = [&](const Buffer& buffer) {
      return std::ranges::find(launch.arguments, buffer.name) - launch.arguments.begin();
    };
    const auto reads = std::ranges::count(launch.arguments, input.name);
    const bool writes = std::ranges::count(launch.arguments, output.name) > 0;
    if (reads > 0 && (overwritten || reads > 1)) return false;
    overwritten = overwritten || writes;
    if (reads == 0 || !writes) continue;
    const Kernel& kernel = *std::ranges::find(schedule.kernels, launch.kernel, &Kernel::name);
    const std::vector<Array> parameters = kernel.parameters();
    if (!reads_only_its_own(kernel, parameters[place_of(input)].name, parameters[place_of(output)].name)) return false;
  }
  return true;
}

}  // namespace
}  // namespace schedule

std::vector<bool> may_overwrite(const Schedule& schedule, const std::vector<std::pair<size_t, size_t>>& pairs) {
  using Kind = schedule::Buffer::Kind;
  std::vector<const schedule::Buffer*> inputs;
  std::vector<const schedule::Buffer*> outputs;
  for (const schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Kind::Scratch) (buffer.kind == Kind::Input ? inputs : outputs).push_back(&buffer);
  }
  std::vector<bool> safe;
  for (const auto& [output, input] : pairs)
    safe.push_back(schedule::may_share(schedule, *outputs.at(output), *inputs.at(input)));
  return safe;
}

}  // namespace warpsmith
