#include "runtime/device/driver.h"

#include <algorithm>
#include <optional>

#include "runtime/device/device.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith::cuda {
namespace {

std::string status_text(const Driver& api, int status) {
  const char* text = nullptr;
  api.error_text(status, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", status);
}

struct Started {
  std::optional<Driver> api;
  std::string failure;
};

Started start_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) return {.failure = "NVIDIA's driver (libcuda.so.1) is not installed"};
  const Driver api{library};
  if (const int status = api.init(0); status != 0) return {.failure = status_text(api, status)};
  return {api};
}

}  // namespace

const Driver& driver() {
  static const Started started = start_driver();
  if (!started.api) fail<Undecided>("no GPU can be used: {}", started.failure);
  return *started.api;
}

void throw_status(int status, std::string_view doing) {
  // Illegal address, timeout, assertion, stack, instruction, alignment, address space, program counter, trap.
  constexpr std::array kFaults = {700, 702, 710, 714, 715, 716, 717, 718, 719};
  const std::string cause = status_text(driver(), status);
  Diagnosis diagnosis;
  if (status == 700 || status == 716) diagnosis.add(status == 700 ? Symptom::OutOfBounds : Symptom::Misaligned);
  if (std::ranges::count(kFaults, status) > 0)
    fail_with<KernelFault>(diagnosis, "a kernel failed on the GPU: {}", cause);
  fail<Undecided>("CUDA could not {}: {}", doing, cause);
}

}  // namespace warpsmith::cuda
