// Matrices between memory and a warp's registers: ldmatrix, stmatrix, movmatrix, wmma.load and wmma.store.
#include <cstring>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/fragment.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/transfer.h"

namespace warpsmith::sim {
namespace {

/// The warp acts as one here, so the access is ordered with every lane's others, before and after.
class WarpWideAccess {
 public:
  WarpWideAccess(Warp& warp, const Op& op, Mask lanes) : warp_(warp), op_(op), detector_(warp.detector()) {
    require_whole_warp(warp, op, lanes);
    synchronise();
  }

  void synchronise() {
    if (detector_) detector_->synchronise(warp_, kAllLanes);
  }

  void read(int lane, const Place& place, void* to, uint32_t bytes) {
    if (detector_) detector_->touch(detector_->actor(warp_, op_, lane, Use::Read), place, bytes);
    std::memcpy(to, place.host, bytes);
  }

  void write(int lane, const Place& place, const void* from, uint32_t bytes) {
    warp_.cluster->progressed = true;
    write_weak(warp_, op_, lane, place, from, bytes);
  }

 private:
  Warp& warp_;
  const Op& op_;
  Detector* detector_;
};

/// An 8 by 8 matrix of 16-bit elements is one Row, in row-major order.
Row transposed(const Row& matrix) {
  auto from = std::bit_cast<std::array<uint16_t, 64>>(matrix);
  std::array<uint16_t, 64> to;
  for (int i = 0; i < 64; ++i) to[i] = from[i % 8 * 8 + i / 8];
  return std::bit_cast<Row>(to);
}

/// `op.mode` transposes.
template <bool kStores>
void move_8x8_matrices(Warp& warp, const Op& op, Mask lanes) {
  WarpWideAccess access(warp, op, lanes);
  Mask addressing = kAllLanes >> (kLanes - 8 * op.list.size());
  Places places;
  locate_lanes(warp, op, addressing, op.address[0], {16, 16, kStores ? Use::Write : Use::Read}, places);
  if (Detector* detector = warp.detector()) detector->count_traffic(op, addressing, places, 16);
  int lane = 0;
  for (Reg holder : op.list) {
    Row matrix = kStores && op.mode != 0 ? transposed(warp.rows[holder]) : warp.rows[holder];
    for (int row = 0; row < 8; ++row, ++lane) {
      kStores ? access.write(lane, places[lane], &matrix[4 * row], 16)
              : access.read(lane, places[lane], &matrix[4 * row], 16);
    }
    if (!kStores) warp.rows[holder] = op.mode != 0 ? transposed(matrix) : matrix;
  }
  access.synchronise();
}

void take_8x8_matrices(Translator& t) {
  take_warp_wide(t);
  t.require({"m8n8"});
  t.type({Type::B16});
  t.op.mode = t.take("trans");
}

template <bool kStores>
void translate_8x8_matrices(Translator& t) {
  take_8x8_matrices(t);
  size_t count = 1 << t.require({"x1", "x2", "x4"});
  t.op.address[0] = t.address(kStores ? 0 : 1, t.space());
  kStores ? t.list_sources(1, Type::B32, count) : t.list_results(0, Type::B32, count);
  t.program.uses_tiles = true;
  t.emit(move_8x8_matrices<kStores>);
}

void translate_movmatrix(Translator& t) {
  take_8x8_matrices(t);
  t.bind(Type::B32, {Type::B32});
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    require_whole_warp(warp, op, lanes);
    warp.rows[op.r[0]] = transposed(warp.rows[op.r[1]]);
  });
}

Fragment wmma_fragment(const Op& op) {
  auto matrix = static_cast<Fragment::Matrix>(op.size);
  auto [m, n, k] = op.shape;
  return {matrix, op.type, matrix == Fragment::Matrix::B ? n : m, matrix == Fragment::Matrix::Accumulator ? n : k};
}

/// `op.size` is the Matrix, r[1] the stride, and `op.mode` says that the Fragment's rows are contiguous.
template <bool kStores>
void move_fragment(Warp& warp, const Op& op, Mask lanes) {
  WarpWideAccess access(warp, op, lanes);
  Fragment fragment = wmma_fragment(op);
  Use use = kStores ? Use::Write : Use::Read;
  uint64_t bits = bits_of(op.type);
  uint64_t base = address_of(warp, op.address[0], 0);
  uint64_t stride = warp.rows[op.r[1]][0];
  // The manual asks for more, but 16 bytes is what a GPU needs of the first two rows, and so of all.
  for (uint64_t row : {0, 1}) locate(warp, op, 0, op.address[0].space, base + row * stride * bits / 8, {1, 16, use});

  uint32_t bytes = bytes_of(op.type);
  fragment.for_each([&](uint32_t holder, int shift, int lane, Fragment::Position at) {
    if (shift % 8 != 0) return;
    uint64_t element = op.mode != 0 ? at.row * stride + at.column : at.column * stride + at.row;
    Place place = locate(warp, op, lane, op.address[0].space, base + element * bits / 8, {bytes, bytes, use});
    uint64_t value = warp.read64(op.list[holder], lane);
    auto* part = reinterpret_cast<std::byte*>(&value) + shift / 8;
    if (kStores) return access.write(lane, place, part, bytes);
    access.read(lane, place, part, bytes);
    warp.write64(op.list[holder], lane, value);
  });
  for (size_t copy = fragment.registers(); copy < op.list.size(); ++copy) {
    warp.rows[op.list[copy]] = warp.rows[op.list[copy % fragment.registers()]];
  }
  access.synchronise();
}

template <bool kStores>
void translate_fragment_move(Translator& t) {
  Op& op = t.op;
  take_warp_wide(t);
  op.size = kStores ? t.require({"d"}) + 2 : t.require({"a", "b", "c"});
  op.shape = t.shape();
  op.type = t.type({Type::F16, Type::BF16, Type::TF32, Type::F32, Type::F64, Type::S32, Type::U8, Type::S8, Type::U4,
                    Type::S4, Type::B1});
  Fragment fragment = wmma_fragment(op);
  op.mode = (t.require({"row", "col"}) == 1) == (fragment.matrix == Fragment::Matrix::B);
  bool accumulates = fragment.matrix == Fragment::Matrix::Accumulator;
  if (!fragment.is_whole() || fragment.registers() > 8 || (bits_of(op.type) < 8 && op.mode == 0) ||
      (accumulates && bits_of(op.type) < 16)) {
    t.unsupported("this shape and layout with this type");
  }
  op.address[0] = t.address(kStores ? 0 : 1, t.space());
  kStores ? t.list_sources(1, fragment.register_type(), fragment.registers())
          : t.list_results(0, fragment.register_type(), fragment.wmma_registers());
  op.r[1] =
      t.operand_count() > 2 ? t.source(2, Type::U32) : t.constant(op.mode != 0 ? fragment.columns : fragment.rows);
  t.emit(move_fragment<kStores>);
}

}  // namespace

InstructionTable matrix_move_instructions() {
  return {
      {"ldmatrix", translate_8x8_matrices<false>},
      {"stmatrix", translate_8x8_matrices<true>},
      {"movmatrix", translate_movmatrix},
      {"wmma.load", translate_fragment_move<false>},
      {"wmma.store", translate_fragment_move<true>},
  };
}

}  // namespace warpsmith::sim
