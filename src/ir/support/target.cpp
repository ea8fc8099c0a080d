#include "ir/support/target.h"

#include <fmt/core.h>

namespace warpsmith {
namespace {

// Limits are from the CUDA programming guide, and rates from NVIDIA's architecture papers.
constexpr Architecture kArchitectures[] = {
    {.capability = 75,
     .threads_per_multiprocessor = 1024,
     .shared_bytes_per_block = 64 << 10,
     .flops = {.half = 1024, .single = 128, .wide = 4},
     .bf16_and_tf32 = false,
     .async_copies = false},
    {.capability = 80,
     .threads_per_multiprocessor = 2048,
     .shared_bytes_per_block = 163 << 10,
     .flops = {.half = 2048, .single = 128, .wide = 128}},
    {.capability = 86,
     .threads_per_multiprocessor = 1536,
     .shared_bytes_per_block = 99 << 10,
     .flops = {.half = 1024, .single = 256, .wide = 4}},
    {.capability = 89,
     .threads_per_multiprocessor = 1536,
     .shared_bytes_per_block = 99 << 10,
     .flops = {.half = 1024, .single = 256, .wide = 4}},
    {.capability = 90,
     .threads_per_multiprocessor = 2048,
     .shared_bytes_per_block = 227 << 10,
     .flops = {.half = 4096, .single = 256, .wide = 256},
     .clusters = true,
     .dependent_launch = true,
     .wgmma = true},
    {.capability = 100,
     .threads_per_multiprocessor = 2048,
     .shared_bytes_per_block = 227 << 10,
     .flops = {.half = 8192, .single = 256, .wide = 128},
     .clusters = true,
     .dependent_launch = true,
     .simulated = false},
    {.capability = 120,
     .threads_per_multiprocessor = 1536,
     .shared_bytes_per_block = 99 << 10,
     .flops = {.half = 1024, .single = 256, .wide = 4},
     .clusters = true,
     .dependent_launch = true,
     .simulated = false},
};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

Target Target::of(const Architecture& architecture) {
  return {.name = fmt::format("sm_{} GPU", architecture.capability),
          .capability = architecture.capability,
          .threads_per_multiprocessor = architecture.threads_per_multiprocessor,
          .shared_bytes_per_block = architecture.shared_bytes_per_block};
}

const Architecture& Target::features() const {
  const Architecture* found = kArchitectures;
  for (const Architecture& each : kArchitectures) found = each.capability <= capability ? &each : found;
  return *found;
}

std::string Target::architecture() const { return fmt::format("sm_{}{}", capability, features().wgmma ? "a" : ""); }

}  // namespace warpsmith
