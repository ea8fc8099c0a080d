#include "verify/sim/machine/grid.h"
#include "verify/sim/translate/symbols.h"

namespace warpsmith::sim {
namespace {

/// A thread and the axis that the register's name ends in.
struct Reader {
  const Warp& warp;
  const Grid& grid;
  int lane;
  int axis;
};

template <class F>
SpecialRegister special(F) {
  return [](const Warp& warp, int lane, int axis) -> uint64_t {
    return F{}(Reader{warp, warp.cluster->grid, lane, axis});
  };
}

}  // namespace

SpecialRegister special_register(std::string_view name) {
  static const std::pair<std::string_view, SpecialRegister> table[] = {
      {"%tid",
       special([](Reader r) { return unflatten(r.warp.index * kLanes + r.lane, r.grid.launch.block)[r.axis]; })},
      {"%ntid", special([](Reader r) { return r.grid.launch.block[r.axis]; })},
      {"%ctaid", special([](Reader r) { return r.warp.block->index[r.axis]; })},
      {"%nctaid", special([](Reader r) { return r.grid.launch.grid[r.axis]; })},
      {"%laneid", special([](Reader r) { return r.lane; })},
      {"%warpid", special([](Reader r) { return r.warp.index; })},
      {"%nwarpid", special([](Reader) { return 64; })},
      {"%smid", special([](Reader r) {
         return (r.warp.cluster->number * volume(r.grid.cluster_size) + r.warp.block->rank) % kMultiprocessors;
       })},
      {"%nsmid", special([](Reader) { return kMultiprocessors; })},
      {"%gridid", special([](Reader) { return 1; })},
      {"%is_explicit_cluster", special([](Reader r) { return volume(r.grid.cluster_size) > 1 ? kAllLanes : 0; })},
      {"%clusterid", special([](Reader r) { return r.warp.block->index[r.axis] / r.grid.cluster_size[r.axis]; })},
      {"%nclusterid", special([](Reader r) { return r.grid.clusters[r.axis]; })},
      {"%cluster_ctaid", special([](Reader r) { return r.warp.block->index[r.axis] % r.grid.cluster_size[r.axis]; })},
      {"%cluster_nctaid", special([](Reader r) { return r.grid.cluster_size[r.axis]; })},
      {"%cluster_ctarank", special([](Reader r) { return r.warp.block->rank; })},
      {"%cluster_nctarank", special([](Reader r) { return volume(r.grid.cluster_size); })},
      {"%lanemask_eq", special([](Reader r) { return lane_bit(r.lane); })},
      {"%lanemask_lt", special([](Reader r) { return lane_bit(r.lane) - 1; })},
      {"%lanemask_le", special([](Reader r) { return 2 * lane_bit(r.lane) - 1; })},
      {"%lanemask_gt", special([](Reader r) { return ~(2 * lane_bit(r.lane) - 1); })},
      {"%lanemask_ge", special([](Reader r) { return ~(lane_bit(r.lane) - 1); })},
      // Cooperative groups keep the barrier of a grid, and those of large tiles, where these say.
      {"%envreg1", special([](Reader r) { return r.grid.workspace_address() >> 32; })},
      {"%envreg2", special([](Reader r) { return r.grid.workspace_address() & UINT32_MAX; })},
      {"%reserved_smem_offset_begin", special([](Reader) { return 0; })},
      {"%reserved_smem_offset_0", special([](Reader) { return 0; })},
      {"%reserved_smem_offset_1", special([](Reader) { return 256; })},
      {"%reserved_smem_offset_end", special([](Reader) { return kSharedStart; })},
      {"%reserved_smem_offset_cap", special([](Reader) { return kSharedStart; })},
      {"%dynamic_smem_size", special([](Reader r) { return r.grid.launch.shared_bytes; })},
      {"%total_smem_size",
       special([](Reader r) { return r.grid.program.static_shared_bytes + r.grid.launch.shared_bytes; })},
  };
  for (auto [known, value] : table) {
    if (known == name) return value;
  }
  return nullptr;
}

}  // namespace warpsmith::sim
