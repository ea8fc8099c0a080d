#include "verify/devices/open.h"

#include <charconv>

#include "ir/support/text.h"
#include "runtime/device/gpu.h"
#include "runtime/shaders/glslang.h"
#include "runtime/vulkan/vulkan_device.h"

namespace warpsmith {
namespace {

/// N of "kind:N", and 0 of "kind".
std::optional<int> ordinal_in(std::string_view name, std::string_view kind) {
  if (name == kind) return 0;
  if (!name.starts_with(std::string(kind) + ':')) return std::nullopt;
  uint16_t ordinal = 0;
  const auto [end, error] = std::from_chars(name.begin() + kind.size() + 1, name.end(), ordinal);
  return error == std::errc{} && end == name.end() ? std::optional<int>(ordinal) : std::nullopt;
}

/// It lives as long as the process, since a driver may be gone before static objects are destroyed.
std::shared_ptr<Device> open_vulkan(int ordinal) {
  static std::mutex mutex;
  static auto* const opened = new std::map<int, std::shared_ptr<Device>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Device>& device = (*opened)[ordinal];
  if (!device) {
    device =
        std::make_shared<vulkan::VulkanDevice>(std::make_unique<vulkan::Context>(vulkan::adapter_at(ordinal)), ordinal,
                                               vulkan::VulkanDevice::Compiler{run_glslang, glslang_version()});
  }
  return device;
}

}  // namespace

std::shared_ptr<Device> open_device(std::string_view name) {
  if (name == "auto") name = has_gpu() ? "cuda" : "sim";
  if (name == "sim") return open_simulator({});
  if (const std::optional<int> ordinal = ordinal_in(name, "cuda")) return Gpu::open(*ordinal);
  if (const std::optional<int> ordinal = ordinal_in(name, "vulkan")) return open_vulkan(*ordinal);
  fail("unknown device '{}'; use auto, cuda, cuda:N, vulkan, vulkan:N or sim", name);
}

std::vector<std::string> describe_vulkan_devices() {
  const std::vector<vulkan::Adapter> all = vulkan::adapters();
  if (all.empty()) fail<Undecided>("no Vulkan driver finds a device");
  std::vector<std::string> lines;
  for (const vulkan::Adapter& each : all) {
    const std::string facts = each.lacks.empty()
                                  ? fmt::format("{}, subgroups of {}", each.driver, each.target.subgroup_size())
                                  : "lacks " + each.lacks;
    lines.push_back(fmt::format("vulkan:{} {} ({})", lines.size(), each.name(), facts));
  }
  if (!all[0].lacks.empty()) fail<Undecided>("{}", join(lines, "; "));
  return lines;
}

}  // namespace warpsmith
