// Moves between registers, and addresses between state spaces.
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/grid.h"
#include "verify/sim/machine/locate.h"

namespace warpsmith::sim {
namespace {

// Both work on pieces of `op.size` bits, 32 at most, with one row of `op.list` each.
void pack_pieces(Warp& warp, const Op& op, Mask lanes) {
  std::array<Row, 4> whole = {};
  const uint32_t ones = kAllLanes >> (32 - op.size);
  for (uint32_t i = 0; i < op.list.size(); ++i) {
    const Row& piece = warp.rows[op.list[i]];
    Row& row = whole[i * op.size / 32];
    const uint32_t shift = i * op.size % 32;
    for (int lane = 0; lane < kLanes; ++lane) row[lane] |= (piece[lane] & ones) << shift;
  }
  for (uint32_t i = 0; i * 32 < op.list.size() * op.size; ++i) write_lanes(warp.rows[op.r[0] + i], whole[i], lanes);
}

void unpack_pieces(Warp& warp, const Op& op, Mask lanes) {
  std::array<Row, 4> pieces;
  const uint32_t ones = kAllLanes >> (32 - op.size);
  for (uint32_t i = 0; i < op.list.size(); ++i) {
    const Row& row = warp.rows[op.r[1] + i * op.size / 32];
    const uint32_t shift = i * op.size % 32;
    for (int lane = 0; lane < kLanes; ++lane) pieces[i][lane] = row[lane] >> shift & ones;
  }
  for (size_t i = 0; i < op.list.size(); ++i) write_lanes(warp.rows[op.list[i]], pieces[i], lanes);
}

void decode_pack(Decoder& d, Type type, bool packs) {
  size_t count = d.operand(packs ? 1 : 0).items.size();
  int bits = bits_of(type) / static_cast<int>(count);
  if ((count != 2 && count != 4) || bits < 8)
    d.malformed(d.operand(packs ? 1 : 0).position, "mov packs 2 or 4 elements of 8 bits or more");
  Type element = bits == 8 ? Type::B8 : bits == 16 ? Type::B16 : bits == 32 ? Type::B32 : Type::B64;
  if (packs) {
    d.op.r[0] = d.result(0, type);
    d.list_sources(1, element, count);
  } else {
    d.list_results(0, element, count);
    d.op.r[1] = d.source(1, type);
  }
  d.split_list_into_rows(element);
  d.op.size = std::min(bits, 32);
  d.emit(packs ? pack_pieces : unpack_pieces);
}

void decode_mov(Decoder& d) {
  d.info.role = OpInfo::Role::Move;
  Type type = d.type();
  if (d.operand(1).items.size() > 1) return decode_pack(d, type, true);
  if (d.operand(0).items.size() > 1) return decode_pack(d, type, false);
  d.bind(type, {type});
  if (type != Type::B128) return d.emit(bits_of(type) == 64 ? copy_two_rows : copy_row);
  d.op.list = {d.op.r[1], d.op.r[1] + 1, d.op.r[1] + 2, d.op.r[1] + 3};
  d.op.size = 32;
  d.emit(pack_pieces);
}

Space take_memory_space(Decoder& d) {
  Space space = d.space();
  if (space == Space::Generic) d.unsupported("a state space is missing");
  return space;
}

void decode_cvta(Decoder& d) {
  bool to_space = d.take("to");
  uint64_t window = window_of(take_memory_space(d));
  // A device function's parameters live in local memory.
  if (!to_space && d.space_of(d.operand(1)) == Space::Local) window = window_of(Space::Local);
  d.bind(d.type({Type::U64}), {Type::U64});
  if (window == 0) return d.emit(copy_two_rows);
  d.op.r[2] = d.constant(to_space ? -window : window, true);
  d.emit(lanewise([](uint64_t address, uint64_t shift) { return address + shift; }));
}

/// `op.mode` leaves out the shared memory of other blocks.
void test_space(Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{lanes}) {
    uint64_t address = warp.read64(op.r[1], lane);
    Space space = space_of_generic(address);
    for (const Region& constant : warp.cluster->grid.constants) {
      if (address - constant.address < constant.bytes) space = Space::Const;
    }
    bool remote = static_cast<uint32_t>(address) >> kRankShift != 0;
    warp.rows[op.r[0]][lane] = predicate_of(space == op.address[0].space && !(op.mode != 0 && remote));
  }
}

void decode_isspacep(Decoder& d) {
  bool own_block = !d.take("shared::cluster");
  Space space = own_block ? take_memory_space(d) : Space::Shared;

  d.op.address[0].space = space;
  d.op.mode = space == Space::Shared && own_block;
  d.bind(Type::Pred, {Type::U64});
  d.emit(test_space);
}

void map_to_block(Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{lanes}) {
    uint32_t rank = warp.rows[op.r[2]][lane];
    // An address for a block that is not there faults only if it is used.
    uint32_t rank_code = rank == warp.block->rank ? 0 : std::min(rank, 254U) + 1;
    warp.rows[op.r[0]][lane] = (warp.rows[op.r[1]][lane] & kSharedOffsetMask) | rank_code << kRankShift;
    if (op.wide_result) warp.rows[op.r[0] + 1][lane] = warp.rows[op.r[1] + 1][lane];
  }
}

void decode_mapa(Decoder& d) {
  d.take("shared::cluster");
  Type type = d.type({Type::U32, Type::U64});
  d.bind(type, {type, Type::U32});
  d.emit(map_to_block);
}

void decode_getctarank(Decoder& d) {
  d.take("shared::cluster");
  d.bind(Type::U32, {d.type({Type::U32, Type::U64})});
  d.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) {
      uint32_t rank_code = warp.rows[op.r[1]][lane] >> kRankShift;
      warp.rows[op.r[0]][lane] = rank_code == 0 ? warp.block->rank : rank_code - 1;
    }
  });
}

void decode_createpolicy(Decoder& d) {
  d.bind(Type::B64, {});
  d.ignore_rest();
  d.emit(copy_two_rows);
}

}  // namespace

InstructionTable move_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"mov", decode_mov},
      {"cvta", decode_cvta},
      {"isspacep", decode_isspacep},
      {"mapa", decode_mapa},
      {"getctarank", decode_getctarank},
      {"createpolicy", decode_createpolicy},
  };
  return kTable;
}

}  // namespace warpsmith::sim
