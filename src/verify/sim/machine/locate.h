#pragma once

#include "verify/sim/hazard/shadow.h"
#include "verify/sim/machine/machine.h"

namespace warpsmith::sim {

/// Generic addresses of the spaces that are not host memory: the window plus the address within the space.
constexpr uint64_t window_of(Space space) {
  bool windowed = space == Space::Shared || space == Space::Local || space == Space::Param;
  return windowed ? (uint64_t{0x7f0} + static_cast<uint64_t>(space)) << 52 : 0;
}
Space space_of_generic(uint64_t address);

/// The top byte of a shared address is 0 for the thread's own block, and otherwise one more than the block's rank.
constexpr int kRankShift = 24;
constexpr uint32_t kSharedOffsetMask = (1 << kRankShift) - 1;

struct Place {
  std::byte* host;
  const Region* region;
};
using Places = std::array<Place, kLanes>;

/// The first of `lanes`, and those right after it that have the same address.
inline Mask lanes_at_first_place(const Places& places, Mask lanes) {
  Mask same = 0;
  for (int lane : LanesOf{lanes}) {
    if (places[lane].host != places[first_lane(lanes)].host) break;
    same |= lane_bit(lane);
  }
  return same;
}

/// What an access needs of its address.
struct Extent {
  uint64_t bytes;
  uint32_t alignment;
  Use use;
};

inline uint64_t address_of(const Warp& warp, const Address& address, int lane) {
  uint64_t sum = (address.wide ? warp.read64(address.base, lane) : warp.rows[address.base][lane]) + address.offset;
  return address.wide && address.space != Space::Shared ? sum : static_cast<uint32_t>(sum);
}

/// Finds the memory at an address. Out of bounds, misaligned or read-only, it stops the launch with a finding.
Place locate(Warp& warp, const Op& op, int lane, Space space, uint64_t address, const Extent& extent);
inline Place locate(Warp& warp, const Op& op, int lane, const Address& address, const Extent& extent) {
  return locate(warp, op, lane, address.space, address_of(warp, address, lane), extent);
}
void locate_lanes(Warp& warp, const Op& op, Mask lanes, const Address& address, const Extent& extent, Places& places);
/// The same, for an address that must be in shared memory.
Place locate_shared(Warp& warp, const Op& op, int lane, const Address& address, const Extent& extent);
/// The same place in another block of the cluster.
Place in_block(const Place& place, Block& block);

}  // namespace warpsmith::sim
