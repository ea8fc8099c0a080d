#include <chrono>
#include <thread>

#include "runtime/device/gpu.h"
#include "verify/judge/timing.h"

namespace warpsmith {
namespace {

struct Nvml {
  void* library;
  Imported<int()> init{library, "nvmlInit_v2"};
  Imported<int(const char*, void**)> find{library, "nvmlDeviceGetHandleByPciBusId_v2"};
  Imported<int(void*, unsigned long long*)> millijoules{library, "nvmlDeviceGetTotalEnergyConsumption"};
};

const std::optional<Nvml>& nvml() {
  static const std::optional<Nvml> loaded = []() -> std::optional<Nvml> {
    void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (library == nullptr) return std::nullopt;
    const Nvml api{library};
    return api.init() == 0 ? std::optional(api) : std::nullopt;
  }();
  return loaded;
}

}  // namespace

std::optional<double> watts_during(Device& device, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  const auto* gpu = dynamic_cast<const Gpu*>(&device);
  void* card = nullptr;
  unsigned long long last = 0;
  if (gpu == nullptr || !nvml() || nvml()->find(gpu->bus_address().c_str(), &card) != 0 ||
      nvml()->millijoules(card, &last) != 0) {
    work();
    return std::nullopt;
  }
  // The counter moves about ten times a second, so only the moments at which it does are of use.
  std::vector<std::pair<Clock::time_point, unsigned long long>> steps;
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      for (unsigned long long now = last; !stop.stop_requested(); last = now) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        nvml()->millijoules.quietly(card, &now);
        if (now != last) steps.emplace_back(Clock::now(), now);
      }
    });
    work();
  }
  if (steps.size() < 2) return std::nullopt;
  // Power takes a while to rise.
  const auto& [start, before] = steps[steps.size() / 4];
  const std::chrono::duration<double> between = steps.back().first - start;
  return 1e-3 * static_cast<double>(steps.back().second - before) / between.count();
}

}  // namespace warpsmith
