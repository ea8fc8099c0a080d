#include "verify/devices/open.h"

#include <charconv>

#include "runtime/device/gpu.h"

namespace warpsmith {

std::shared_ptr<Device> open_device(std::string_view name) {
  if (name == "sim" || (name == "auto" && !has_gpu())) return open_simulator({});
  if (name == "cuda" || name == "auto") return Gpu::open(0);
  if (name.starts_with("cuda:")) {
    uint16_t ordinal = 0;
    const auto [end, error] = std::from_chars(name.data() + 5, name.data() + name.size(), ordinal);
    if (error == std::errc{} && end == name.data() + name.size()) return Gpu::open(ordinal);
  }
  fail("unknown device '{}'; use auto, cuda, cuda:N or sim", name);
}

}  // namespace warpsmith
