#include "ir/support/target.h"

#include <fmt/core.h>

#include "ir/support/target_model.h"

namespace warpsmith {
namespace {

// From the PTX manual's sections on mma.m16n8k16, wgmma, setmaxnreg and tensors.
constexpr TensorUnits kNvidiaTensorUnits = {
    .fragment = {.row_lanes = 8, .column_lanes = 4, .row_registers = 2, .column_registers = 2},
    .depth_bytes = 32,
    .wgmma = {.warps = 4, .most_columns = 256, .most_pending = 7, .least_registers = 24, .most_registers = 256},
    .tma = {.dimensions = 5,
            .longest_box = 256,
            .longest_step = 8,
            .global_alignment = 16,
            .shared_alignment = 128,
            .narrowest_swizzle = 32,
            .widest_swizzle = 128,
            .swizzle_rows = 8}};

constexpr Costs kHopperCosts = {.launch_microseconds = 1.5,
                                .cluster_microseconds = 0.7,
                                .block_nanoseconds = 1.2,
                                .bandwidth_share = 0.9,
                                .cluster_share = 0.92,
                                .l1_resident_bytes = 32768,
                                .l2_bytes = 36,
                                .l2_slices = 80,
                                .tma_request_bytes = 80,
                                .multiply_adds = 4096 * 0.62,  // under this load the clock falls
                                .warp_mma_share = 0.6,
                                .issued_warps = 3.2,
                                .load_cycles = 1200,
                                .block_start_cycles = 500,
                                .barrier_cycles = 120,
                                .cluster_barrier_cycles = 3000,
                                .shuffle_cycles = 30,
                                .atomic_cycles = 2};

/// `row` with what NVIDIA's architectures share. Only Hopper has costs of its own, and they rank the others' plans too.
constexpr Architecture nvidia(Architecture row) {
  row.threads = {.subgroup = 32, .block = 1024, .resident_blocks = 32, .cluster_blocks = 16, .named_barriers = 15};
  row.memories = {.registers = 65536,
                  .registers_per_thread = 255,
                  .register_unit = 8,
                  .reserved_shared_bytes = 1024,
                  .banks = 32,
                  .bank_bytes = 4,
                  .line_bytes = 128,
                  .sector_bytes = 32,
                  .vector_bytes = 16};
  row.tensor_units = &kNvidiaTensorUnits;
  row.costs = &kHopperCosts;
  return row;
}

// Limits are from the CUDA programming guide, and rates from NVIDIA's architecture papers.
constexpr Architecture kArchitectures[] = {
    nvidia({.capability = 75,
            .threads_per_multiprocessor = 1024,
            .shared_bytes_per_block = 64 << 10,
            .flops = {.half = 1024, .single = 128, .wide = 4},
            .bf16_and_tf32 = false,
            .async_copies = false}),
    nvidia({.capability = 80,
            .threads_per_multiprocessor = 2048,
            .shared_bytes_per_block = 163 << 10,
            .flops = {.half = 2048, .single = 128, .wide = 128}}),
    nvidia({.capability = 86,
            .threads_per_multiprocessor = 1536,
            .shared_bytes_per_block = 99 << 10,
            .flops = {.half = 1024, .single = 256, .wide = 4}}),
    nvidia({.capability = 89,
            .threads_per_multiprocessor = 1536,
            .shared_bytes_per_block = 99 << 10,
            .flops = {.half = 1024, .single = 256, .wide = 4}}),
    nvidia({.capability = 90,
            .threads_per_multiprocessor = 2048,
            .shared_bytes_per_block = 227 << 10,
            .flops = {.half = 4096, .single = 256, .wide = 256},
            .clusters = true,
            .dependent_launch = true,
            .wgmma = true}),
    nvidia({.capability = 100,
            .threads_per_multiprocessor = 2048,
            .shared_bytes_per_block = 227 << 10,
            .flops = {.half = 8192, .single = 256, .wide = 128},
            .clusters = true,
            .dependent_launch = true,
            .simulated = false}),
    nvidia({.capability = 120,
            .threads_per_multiprocessor = 1536,
            .shared_bytes_per_block = 99 << 10,
            .flops = {.half = 1024, .single = 256, .wide = 4},
            .clusters = true,
            .dependent_launch = true,
            .simulated = false}),
};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

Target Target::of(const Architecture& architecture) {
  return {.name = fmt::format("sm_{} GPU", architecture.capability),
          .capability = architecture.capability,
          .threads_per_multiprocessor = architecture.threads_per_multiprocessor,
          .shared_bytes_per_block = architecture.shared_bytes_per_block};
}

Target Target::vulkan(const VulkanTraits& traits) {
  Architecture row = nvidia({.threads_per_multiprocessor = 2048,
                             .shared_bytes_per_block = traits.shared_bytes,
                             .flops = {.half = traits.mma ? 2048 : 256, .single = 256, .wide = 4},
                             .glsl = true,
                             .keeps_subnormals = traits.keeps_subnormals,
                             .ieee = traits.ieee,
                             .mma = traits.mma,
                             .bf16_and_tf32 = false,
                             .copies_through_registers = true,
                             .simulated = false});
  row.threads = {.subgroup = traits.subgroup,
                 .block = traits.block,
                 .resident_blocks = row.threads.resident_blocks,
                 .cluster_blocks = 1};
  Target target = of(row);
  target.name = "Vulkan device";
  target.described = std::make_shared<const Architecture>(row);
  return target;
}

std::optional<VulkanTraits> Target::vulkan_traits() const {
  if (!described) return std::nullopt;
  return VulkanTraits{subgroup_size(),        described->threads.block,
                      shared_bytes_per_block, described->keeps_subnormals,
                      described->ieee,        described->mma};
}

const Architecture& Target::features() const {
  if (described) return *described;
  const Architecture* found = kArchitectures;
  for (const Architecture& each : kArchitectures) found = each.capability <= capability ? &each : found;
  return *found;
}

std::string Target::architecture() const {
  return features().glsl ? "Vulkan" : fmt::format("sm_{}{}", capability, features().wgmma ? "a" : "");
}

}  // namespace warpsmith
