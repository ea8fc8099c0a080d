#include "verify/sim/machine/locate.h"

#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr uint64_t kNearbyBytes = 1 << 20;

bool holds(const Region& region, uint64_t address, uint64_t bytes) {
  return bytes <= region.bytes && address - region.address <= region.bytes - bytes;
}

/// The region that holds `address`, or else the closest one. `regions` is sorted and not empty.
const Region& closest(const std::vector<Region>& regions, uint64_t address) {
  auto after = std::upper_bound(regions.begin(), regions.end(), address,
                                [](uint64_t value, const Region& region) { return value < region.address; });
  if (after == regions.begin()) return *after;
  const Region& before = after[-1];
  uint64_t end = before.address + before.bytes;
  bool nearer_after =
      after != regions.end() && after->bytes > 0 && address >= end && after->address - address < address - end;
  return nearer_after ? *after : before;
}

[[noreturn]] void refuse_access(Warp& warp, const Op& op, int lane, const Region& region, uint64_t address,
                                const Extent& extent) {
  const char* verb = extent.use == Use::Read ? "read" : "write";
  auto* host = reinterpret_cast<std::byte*>(reinterpret_cast<uint64_t>(region.data) + address - region.address);
  Finding finding{.address = address_text(region, host)};
  if (region.space == Space::Global && address - region.address + kNearbyBytes > region.bytes + 2 * kNearbyBytes) {
    finding.kind = Finding::Kind::OutOfBounds;
    finding.stray = true;
    finding.address = fmt::format("{:#x}", address);
    finding.message = fmt::format("a {} of {} bytes is in no allocation", verb, extent.bytes);
  } else if (!holds(region, address, extent.bytes)) {
    finding.kind = Finding::Kind::OutOfBounds;
    finding.message =
        fmt::format("a {} of {} bytes is outside the {} bytes that are there", verb, extent.bytes, region.bytes);
  } else if (address % extent.alignment != 0) {
    finding.kind = Finding::Kind::Misaligned;
    finding.message = fmt::format("the address of a {} is not a multiple of {}", verb, extent.alignment);
  } else {
    finding.kind = Finding::Kind::ReadOnly;
    finding.message = fmt::format("a write of {} bytes to memory that is read-only", extent.bytes);
  }
  fault(warp, op, lane, std::move(finding));
}

/// Places all 32 lanes, without a branch, if all are aligned and at most `last_offset` past the address `start`.
bool place_whole_warp(const Warp& warp, const Address& address, uint64_t start, uint32_t last_offset,
                      uint32_t alignment, const Region& region, Places& places) {
  const Row& low = warp.rows[address.base];
  bool wide = address.wide && address.space != Space::Shared;
  const Row& high = warp.rows[wide ? address.base + 1 : kZero];
  uint64_t first_base = start - address.offset;
  auto first_low = static_cast<uint32_t>(first_base);
  auto first_high = static_cast<uint32_t>(wide ? first_base >> 32 : 0);
  auto displacement = static_cast<uint32_t>(address.offset);
  Row offsets;
  uint32_t strays = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    offsets[lane] = low[lane] - first_low;
    uint32_t borrow = wide & (low[lane] < first_low);
    strays |= (high[lane] - first_high - borrow) | (offsets[lane] > last_offset) |
              ((low[lane] + displacement) & (alignment - 1));
  }
  if (strays != 0) return false;
  std::byte* data = region.data;
  for (int lane = 0; lane < kLanes; ++lane) places[lane] = {data + offsets[lane], &region};
  return true;
}

const Region& region_of(Warp& warp, const Op& op, int lane, Space space, uint64_t& address) {
  Cluster& cluster = *warp.cluster;
  if (space == Space::Param) return cluster.grid.parameters;
  if (space == Space::Local) return cluster.local;
  if (space == Space::Shared) {
    uint64_t rank_code = address >> kRankShift;
    if (rank_code > cluster.blocks.size()) {
      fault(warp, op, lane, Finding::Kind::OutOfBounds, "a shared address is in none of the cluster's {} blocks",
            cluster.blocks.size());
    }
    address &= kSharedOffsetMask;
    return closest((rank_code == 0 ? *warp.block : cluster.blocks[rank_code - 1]).regions, address);
  }
  if (cluster.last_global && holds(*cluster.last_global, address, 1)) return *cluster.last_global;

  return *(cluster.last_global = &closest(cluster.grid.regions, address));
}

}  // namespace

Space space_of_generic(uint64_t address) {
  for (Space space : {Space::Shared, Space::Local, Space::Param}) {
    if (address >> 32 == window_of(space) >> 32) return space;
  }
  return Space::Global;
}

Place locate(Warp& warp, const Op& op, int lane, Space space, uint64_t address, const Extent& extent) {
  const bool names_shared = space == Space::Shared;
  if (space == Space::Generic) {
    space = space_of_generic(address);
    address -= window_of(space);
  }
  const Region& region = region_of(warp, op, lane, space, address);
  if (!holds(region, address, extent.bytes) || (address & (extent.alignment - 1)) != 0 ||
      (region.read_only && extent.use != Use::Read)) {
    refuse_access(warp, op, lane, region, address, extent);
  }
  if (space == Space::Local) return {warp.local + lane * region.bytes + address, &region};
  const Place place{region.data + (address - region.address), &region};
  Cluster& cluster = *warp.cluster;
  if (space == Space::Global && cluster.grid.is_dependent)
    cluster.detector->check_awaited(warp, op, lane_bit(lane), place);
  if (names_shared && region.block != warp.block &&
      cluster.program.info_of(op).instruction->opcode.find("shared::cluster") == std::string::npos) {
    fault(warp, op, lane,
          {Finding::Kind::OutOfBounds, "the address is in another block's shared memory, which needs .shared::cluster",
           address_text(region, place.host)});
  }
  return place;
}

void locate_lanes(Warp& warp, const Op& op, Mask lanes, const Address& address, const Extent& extent, Places& places) {
  // Lanes nearly always share a region, so each is first tried against the first lane's.
  int leader = first_lane(lanes);
  uint64_t leader_address = address_of(warp, address, leader);
  auto [leader_host, region] = locate(warp, op, leader, address.space, leader_address, extent);
  if (region->space == Space::Global && address.space != Space::Const && warp.cluster->grid.is_dependent)
    warp.cluster->detector->check_awaited(warp, op, lanes, {leader_host, region});
  uint64_t lane_stride = region->space == Space::Local ? region->bytes : 0;
  std::byte* data = region->space == Space::Local ? warp.local : region->data;
  uint64_t start = leader_address - (leader_host - data - leader * lane_stride);
  uint64_t last_offset = region->bytes - extent.bytes;
  if (lane_stride == 0 && last_offset <= UINT32_MAX &&
      place_whole_warp(warp, address, start, last_offset, extent.alignment, *region, places)) {
    return;
  }
  const Address operand = address;
  const uint64_t misaligned = extent.alignment - 1;
  for (int lane : LanesOf{lanes}) {
    uint64_t at = address_of(warp, operand, lane);
    if (at - start <= last_offset && (at & misaligned) == 0) {
      places[lane] = {data + (at - start) + lane * lane_stride, region};
    } else {
      places[lane] = locate(warp, op, lane, operand.space, at, extent);
    }
  }
}

Place locate_shared(Warp& warp, const Op& op, int lane, const Address& address, const Extent& extent) {
  Place place = locate(warp, op, lane, address, extent);
  if (place.region->space == Space::Shared) return place;
  fault(warp, op, lane, Finding::Kind::IllegalInstruction, "the address must be in shared memory");
}

Place in_block(const Place& place, Block& block) {
  const Block& from = *place.region->block;
  return {block.shared + (place.host - from.shared), &block.regions[place.region - from.regions.data()]};
}

}  // namespace warpsmith::sim
