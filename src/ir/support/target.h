#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ir/support/dtype.h"

namespace warpsmith {

struct TensorUnits;  // in target_model.h, which only the compiler reads
struct Costs;

/// How threads are grouped, and how many may be.
struct ThreadLimits {
  int subgroup = 0;  // threads in lockstep: a warp
  int block = 0;
  int resident_blocks = 0;  // on a multiprocessor, where threads and memories allow
  int cluster_blocks = 0;   // where there are clusters
  int named_barriers = 0;   // beside the block's own
};

/// The sizes that decide what fits, and what an access costs.
struct Memories {
  int registers = 0;  // of 32 bits, on a multiprocessor
  int registers_per_thread = 0;
  int register_unit = 0;          // a thread gets a multiple of this
  int reserved_shared_bytes = 0;  // that the system takes for each block
  int banks = 0;                  // of shared memory
  int bank_bytes = 0;
  int line_bytes = 0;
  int sector_bytes = 0;  // the least that L2 moves
  int vector_bytes = 0;  // the widest load or store of a thread
};

/// What the GPUs of one architecture can do. target.cpp has the table, and nothing else tells them apart. A Vulkan
/// device describes its own row.
struct Architecture {
  /// Dense operations a cycle on one multiprocessor.
  struct Rates {
    int half = 0;  // on tensor cores
    int single = 0;
    int wide = 0;  // float64
  };

  int capability = 0;
  int threads_per_multiprocessor = 0;
  int shared_bytes_per_block = 0;
  Rates flops;
  bool glsl = false;             // its kernels are GLSL, and not CUDA
  bool keeps_subnormals = true;  // of float32
  bool ieee = true;              // its float16 conversions, comparisons and exp2 need no help with special values
  bool mma = true;
  bool bf16_and_tf32 = true;              // in MMAs, and bf16 in packed arithmetic
  bool async_copies = true;               // cp.async, or what stands for it
  bool copies_through_registers = false;  // one stage at a time, and of any size
  bool clusters = false;                  // with distributed shared memory
  bool dependent_launch = false;          // a kernel may start while the one ahead ends
  bool wgmma = false;                     // with the TMA pipelines and setmaxnreg that feed it
  bool simulated = true;                  // the simulator runs its PTX
  ThreadLimits threads;
  Memories memories;
  const TensorUnits* tensor_units = nullptr;
  const Costs* costs = nullptr;

  /// Whether a warp's MMA takes operands of this float type.
  bool has_mma(DType type) const { return mma && (type == DType::F16 || (bf16_and_tf32 && type != DType::F64)); }
};

/// What a Vulkan device tells of itself, for kernels to be planned by.
struct VulkanTraits {
  int subgroup = 0;
  int block = 0;
  int shared_bytes = 0;
  bool keeps_subnormals = false;
  bool ieee = false;
  bool mma = false;
};

std::span<const Architecture> architectures();

/// The GPU that kernels are made for. The defaults describe an H100 SXM, which the simulator stands in for.
struct Target {
  std::string name = "H100";
  int capability = 90;  // 10 * major + minor
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
  int shared_bytes_per_block = 232448;
  int64_t l2_bytes = int64_t{50} << 20;
  double bytes_per_second = 3.35e12;  // from the memory clock and bus width
  double cycles_per_second = 1.98e9;
  std::shared_ptr<const Architecture> described;  // by the device itself
  std::string toolchain;  // the compiler and the driver that make its machine code, unless that is NVRTC

  /// A GPU with this architecture's limits, and the default rates.
  static Target of(const Architecture& architecture);

  /// A Vulkan device with these limits. Vulkan does not tell its rates, so they are the defaults.
  static Target vulkan(const VulkanTraits& traits);
  std::optional<VulkanTraits> vulkan_traits() const;
  /// Whether its rates are its own, and so give a roofline.
  bool knows_rates() const { return described == nullptr; }

  /// The row that the device described, or else the last of the table that is no newer than this GPU.
  const Architecture& features() const;
  int subgroup_size() const { return features().threads.subgroup; }
  const Memories& memories() const { return features().memories; }
  const TensorUnits& tensor_units() const { return *features().tensor_units; }
  const Costs& costs() const { return *features().costs; }
  /// NVRTC's name for it, such as "sm_90a", or "Vulkan".
  std::string architecture() const;
};

}  // namespace warpsmith
