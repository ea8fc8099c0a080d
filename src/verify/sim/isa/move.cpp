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

void translate_pack(Translator& t, Type type, bool packs) {
  size_t count = t.operand(packs ? 1 : 0).items.size();
  int bits = bits_of(type) / static_cast<int>(count);
  if ((count != 2 && count != 4) || bits < 8)
    t.malformed(t.operand(packs ? 1 : 0).position, "mov packs 2 or 4 elements of 8 bits or more");
  Type element = bits == 8 ? Type::B8 : bits == 16 ? Type::B16 : bits == 32 ? Type::B32 : Type::B64;
  if (packs) {
    t.op.r[0] = t.result(0, type);
    t.list_sources(1, element, count);
  } else {
    t.list_results(0, element, count);
    t.op.r[1] = t.source(1, type);
  }
  t.split_list_into_rows(element);
  t.op.size = std::min(bits, 32);
  t.emit(packs ? pack_pieces : unpack_pieces);
}

void translate_mov(Translator& t) {
  t.info.role = OpInfo::Role::Move;
  Type type = t.type();
  if (t.operand(1).items.size() > 1) return translate_pack(t, type, true);
  if (t.operand(0).items.size() > 1) return translate_pack(t, type, false);
  t.bind(type, {type});
  if (type != Type::B128) return t.emit(bits_of(type) == 64 ? copy_two_rows : copy_row);
  t.op.list = {t.op.r[1], t.op.r[1] + 1, t.op.r[1] + 2, t.op.r[1] + 3};
  t.op.size = 32;
  t.emit(pack_pieces);
}

Space take_memory_space(Translator& t) {
  Space space = t.space();
  if (space == Space::Generic) t.unsupported("a state space is missing");
  return space;
}

void translate_cvta(Translator& t) {
  bool to_space = t.take("to");
  uint64_t window = window_of(take_memory_space(t));
  // A device function's parameters live in local memory.
  if (!to_space && t.space_of(t.operand(1)) == Space::Local) window = window_of(Space::Local);
  t.bind(t.type({Type::U64}), {Type::U64});
  if (window == 0) return t.emit(copy_two_rows);
  t.op.r[2] = t.constant(to_space ? -window : window, true);
  t.emit(lanewise([](uint64_t address, uint64_t shift) { return address + shift; }));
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

void translate_isspacep(Translator& t) {
  bool own_block = !t.take("shared::cluster");
  Space space = own_block ? take_memory_space(t) : Space::Shared;

  t.op.address[0].space = space;
  t.op.mode = space == Space::Shared && own_block;
  t.bind(Type::Pred, {Type::U64});
  t.emit(test_space);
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

void translate_mapa(Translator& t) {
  t.take("shared::cluster");
  Type type = t.type({Type::U32, Type::U64});
  t.bind(type, {type, Type::U32});
  t.emit(map_to_block);
}

void translate_getctarank(Translator& t) {
  t.take("shared::cluster");
  t.bind(Type::U32, {t.type({Type::U32, Type::U64})});
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) {
      uint32_t rank_code = warp.rows[op.r[1]][lane] >> kRankShift;
      warp.rows[op.r[0]][lane] = rank_code == 0 ? warp.block->rank : rank_code - 1;
    }
  });
}

void translate_createpolicy(Translator& t) {
  t.bind(Type::B64, {});
  t.ignore_rest();
  t.emit(copy_two_rows);
}

}  // namespace

InstructionTable move_instructions() {
  return {
      {"mov", translate_mov},
      {"cvta", translate_cvta},
      {"isspacep", translate_isspacep},
      {"mapa", translate_mapa},
      {"getctarank", translate_getctarank},
      {"createpolicy", translate_createpolicy},
  };
}

}  // namespace warpsmith::sim
