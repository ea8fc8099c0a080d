// How many passes a warp's access takes, beside the fewest that its bytes need.
#include <algorithm>

#include "verify/sim/hazard/detector.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kBankRowBytes = 128;
constexpr uint32_t kSectorBytes = 32;

/// Sorts `values` and returns how many differ, which come first.
int distinct(uint64_t* values, int count) {
  if (!std::is_sorted(values, values + count)) std::sort(values, values + count);
  return static_cast<int>(std::unique(values, values + count) - values);
}

/// Lanes are served in groups that can fill the 32 banks. A group takes a wavefront for each address in its busiest
/// bank.
void count_wavefronts(Traffic& traffic, Mask lanes, const Places& places, uint32_t bytes) {
  int shift = std::countr_zero(std::clamp<uint32_t>(bytes, 4, 16));
  int slots = kBankRowBytes >> shift;
  for (int first = 0; first < kLanes; first += slots) {
    std::array<uint64_t, kLanes> units;
    std::array<uint64_t, kLanes> occupant = {};
    int count = 0;
    bool clash = false;
    for (int lane : LanesOf{lanes & (kAllLanes >> (kLanes - slots)) << first}) {
      const Place& place = places[lane];
      uint64_t unit = units[count++] = static_cast<uint64_t>(place.host - place.region->block->shared) >> shift;
      uint64_t& slot = occupant[unit & (slots - 1)];
      clash |= slot != 0 && slot != unit;
      slot = unit;
    }
    if (count == 0) continue;
    std::array<uint8_t, kLanes> depth = {1};
    if (clash) {
      depth[0] = 0;
      for (int i = 0, end = distinct(units.data(), count); i < end; ++i) ++depth[units[i] & (slots - 1)];
    }
    traffic.actual += *std::max_element(depth.begin(), depth.end());
    ++traffic.ideal;
  }
}

void count_sectors(Traffic& traffic, Mask lanes, const Places& places, uint32_t bytes) {
  std::array<uint64_t, kLanes> addresses;
  int count = 0;
  for (int lane : LanesOf{lanes}) addresses[count++] = reinterpret_cast<uint64_t>(places[lane].host);
  count = distinct(addresses.data(), count);
  traffic.ideal += (count * bytes + kSectorBytes - 1) / kSectorBytes;
  for (int i = 0; i < count; ++i)
    traffic.actual += i == 0 || addresses[i] / kSectorBytes != addresses[i - 1] / kSectorBytes;
}

}  // namespace

void Detector::count_traffic(const Op& op, Mask lanes, const Places& places, uint32_t bytes) {
  Mask shared = 0;
  Mask global = 0;
  for (int lane : LanesOf{lanes}) {
    shared |= places[lane].region->space == Space::Shared ? lane_bit(lane) : 0;
    global |= places[lane].region->space == Space::Global ? lane_bit(lane) : 0;
  }
  uint32_t index = cluster_.program.index_of(op);
  if (shared != 0) {
    ++cluster_.statistics.shared[index].requests;
    count_wavefronts(cluster_.statistics.shared[index], shared, places, bytes);
  }
  if (global != 0 && op.address[0].space != Space::Const) {
    ++cluster_.statistics.global[index].requests;
    count_sectors(cluster_.statistics.global[index], global, places, bytes);
  }
}

}  // namespace warpsmith::sim
