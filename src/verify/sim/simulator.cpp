#include "verify/sim/simulator.h"

#include "ir/support/error.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

std::string sizes_text(const Dim3& sizes) { return fmt::format("({}, {}, {})", sizes[0], sizes[1], sizes[2]); }

void check_sizes(const Launch& launch, std::string_view what, const Dim3& sizes, const Dim3& limits, uint64_t total) {
  for (int axis = 0; axis < 3; ++axis) {
    if (sizes[axis] >= 1 && sizes[axis] <= limits[axis]) continue;
    fail("can't launch '{}': the {} {} must be from (1, 1, 1) to {}", launch.kernel, what, sizes_text(sizes),
         sizes_text(limits));
  }
  if (volume(sizes) > total) {
    fail("can't launch '{}': the {} {} is larger than {}", launch.kernel, what, sizes_text(sizes), total);
  }
}

void check_launch(const Kernel& kernel, const Program& program, const Launch& launch, const Dim3& cluster) {
  check_sizes(launch, "grid", launch.grid, {INT32_MAX, 65535, 65535}, UINT64_MAX);
  check_sizes(launch, "block", launch.block, {1024, 1024, 64},
              std::min<uint64_t>(1024, volume(kernel.max_block.value_or(Dim3{1024, 1, 1}))));
  check_sizes(launch, "cluster", cluster, {16, 16, 16}, 16);
  if (kernel.required_block && launch.block != *kernel.required_block) {
    fail("can't launch '{}': it requires a block of {}, not {}", kernel.name, sizes_text(*kernel.required_block),
         sizes_text(launch.block));
  }
  if (kernel.cluster && cluster != *kernel.cluster) {
    fail("can't launch '{}': it requires a cluster of {}, not {}", kernel.name, sizes_text(*kernel.cluster),
         sizes_text(cluster));
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] % cluster[axis] == 0) continue;
    fail("can't launch '{}': the grid {} is not a multiple of the cluster {}", kernel.name, sizes_text(launch.grid),
         sizes_text(cluster));
  }
  if (uint64_t{program.static_shared_bytes} + launch.shared_bytes > kMaxSharedBytes) {
    fail("can't launch '{}': {} static and {} dynamic bytes of shared memory are more than a block's {}", kernel.name,
         program.static_shared_bytes, launch.shared_bytes, kMaxSharedBytes);
  }
  if (launch.parameters.size() < kernel.parameter_bytes) {
    fail("can't launch '{}': its parameters take {} bytes, but {} were given", kernel.name, kernel.parameter_bytes,
         launch.parameters.size());
  }
}

}  // namespace

Report run(const Module& module, const Launch& launch, Memory& memory, const Options& options) {
  const Kernel& kernel = module.kernel(launch.kernel);
  const Program& program = module.loaded().program(kernel);
  Dim3 cluster = launch.cluster.value_or(kernel.cluster.value_or(Dim3{1, 1, 1}));
  check_launch(kernel, program, launch, cluster);
  return Grid(module.loaded(), program, launch, cluster, memory, options).run();
}

}  // namespace warpsmith::sim
