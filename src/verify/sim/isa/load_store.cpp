#include <cstring>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/transfer.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

/// `Piece` is what one row of `op.list` holds.
template <class Piece>
void load_weak(Warp& warp, const Op& op, Mask lanes) {
  Places places;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Read}, places);
  if (Detector* detector = warp.detector()) {
    detector->read_lanes(warp, op, lanes, places, op.size);
    detector->count_traffic(op, lanes, places, op.size);
  }
  size_t offset = 0;
  for (Reg target : op.list) {
    Row& row = warp.rows[target];
    for (int lane : LanesOf{lanes}) {
      Piece piece;
      std::memcpy(&piece, places[lane].host + offset, sizeof piece);
      row[lane] = static_cast<uint32_t>(int64_t{piece});
    }
    offset += sizeof(Piece);
  }
}

/// A load that a thread may spin on.
void load_polling(Warp& warp, const Op& op, Mask lanes) {
  Places places;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Read}, places);
  Detector* detector = warp.detector();
  if (detector) detector->count_traffic(op, lanes, places, op.size);
  uint64_t signature = lanes;
  bool global = false;
  for (Mask rest = lanes, same = 0; rest != 0; rest &= ~same) {
    same = lanes_at_first_place(places, rest);
    const Place& place = places[first_lane(same)];
    auto lock = lock_place(warp, place);
    if (detector && op.order != Order::Weak) detector->acquire_from(warp, op, same, place);
    if (detector) detector->read_lanes(warp, op, same, places, op.size);
    for (int lane : LanesOf{same}) bytes_to_registers(warp, op.list, op.type, lane, place.host);
    signature = mix_into_signature(signature, place, place.host, op.size);
    global |= place.region->space == Space::Global;
  }
  note_poll(warp, op, lanes, signature, global);
}

/// A kernel parameter at a fixed address is the same for every lane.
void load_parameter(Warp& warp, const Op& op, Mask lanes) {
  const std::byte* bytes = locate(warp, op, first_lane(lanes), op.address[0], {op.size, op.size, Use::Read}).host;
  for (Reg target : op.list) {
    uint32_t value = 0;
    std::memcpy(&value, bytes, sizeof value);
    Row row;
    row.fill(value);
    write_lanes(warp.rows[target], row, lanes);
    bytes += sizeof value;
  }
}

template <class Piece>
void store_pieces(Warp& warp, const Op& op, Mask lanes) {
  Places places;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Write}, places);
  Cluster& cluster = *warp.cluster;
  Detector* detector = cluster.detector.get();
  cluster.progressed |= places[first_lane(lanes)].region->space != Space::Local;
  auto write_lane = [&](int lane, std::byte* to) {
    for (Reg source : op.list) {
      auto piece = static_cast<Piece>(warp.rows[source][lane]);
      std::memcpy(to, &piece, sizeof piece);
      to += sizeof piece;
    }
  };
  if (!detector && op.order == Order::Weak) {
    for (int lane : LanesOf{lanes}) write_lane(lane, places[lane].host);
    return;
  }
  if (detector) detector->count_traffic(op, lanes, places, op.size);
  LaneBytes bytes;
  if (op.order == Order::Weak) {
    for (int lane : LanesOf{lanes}) {
      write_lane(lane, bytes.data());
      detector->touch(detector->actor(warp, op, lane, Use::Write), places[lane], op.size, bytes.data());
    }
    return;
  }
  Release release = detector ? detector->prepare_release(warp, op, lanes) : Release{};
  for (int lane : LanesOf{lanes}) {
    auto lock = lock_place(warp, places[lane]);
    write_lane(lane, detector ? bytes.data() : places[lane].host);
    if (detector) detector->write_strong(warp, op, lane, Use::Write, release, places[lane], bytes.data());
  }
}

Space take_access(Translator& t) {
  t.take("mmio");
  t.ordering(Order::Weak, Scope::Grid);
  t.cache_hints();
  Space space = t.space();
  if (space != Space::Generic) t.info.family += fmt::format(".{}", name_of(space));
  return space;
}

void translate_load(Translator& t) {
  // Old code spins on loads that only bypass the L1 cache.
  bool bypasses_cache = t.pick({"cg", "cv"}) >= 0;
  t.op.read_only_cache = t.take("nc") || t.info.family == "ldu";
  Space space = take_access(t);
  uint32_t length = take_vector_type(t);
  Type type = t.op.type;
  t.list_results(0, type, length);
  t.split_list_into_rows(type);
  const Address& address = t.op.address[0] = t.address(1, space);
  if (t.op.order != Order::Weak || (bypasses_cache && !t.op.read_only_cache)) {
    t.polls();
    return t.emit(load_polling);
  }
  if (bits_of(type) >= 32) {
    return t.emit(address.space == Space::Param && address.base == kZero ? load_parameter : load_weak<uint32_t>);
  }
  if (bits_of(type) == 16) return t.emit(is_signed(type) ? load_weak<int16_t> : load_weak<uint16_t>);
  t.emit(is_signed(type) ? load_weak<int8_t> : load_weak<uint8_t>);
}

void translate_store(Translator& t) {
  Space space = take_access(t);
  uint32_t length = take_vector_type(t);
  Type type = t.op.type;
  t.op.address[0] = t.address(0, space);
  for (const ptx::Operand& element : t.elements(t.operand(1), length)) {
    if (element.name == "_") t.unsupported("a store that skips an element");
  }
  t.list_sources(1, type, length);
  t.split_list_into_rows(type);
  t.emit(bits_of(type) >= 32   ? store_pieces<uint32_t>
         : bits_of(type) == 16 ? store_pieces<uint16_t>
                               : store_pieces<uint8_t>);
}

/// A write of anything, for which all ones stand.
void translate_discard(Translator& t) {
  constexpr uint32_t kLineBytes = 128;
  t.require({"L2"});
  t.op.address[0] = t.address(0, t.space());
  t.immediate(1, kLineBytes, kLineBytes);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) {
      Place place = locate(warp, op, lane, op.address[0], {kLineBytes, kLineBytes, Use::Write});
      std::array<std::byte, kLineBytes> ones;
      ones.fill(std::byte{0xff});
      write_weak(warp, op, lane, place, ones.data(), kLineBytes);
    }
  });
}

}  // namespace

InstructionTable load_store_instructions() {
  return {{"ld", translate_load}, {"ldu", translate_load}, {"st", translate_store}, {"discard", translate_discard}};
}

}  // namespace warpsmith::sim
