// Tiled TMA copies, and tensor maps that a kernel edits.
#include <algorithm>
#include <cstring>
#include <utility>

#include "verify/sim/isa/bulk_copy.h"
#include "verify/sim/isa/floats.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/tensor_layout.h"
#include "verify/sim/isa/transfer.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kMaxRowBytes = 256 * 8;
constexpr uint16_t kFillNan = 0x7ff7;  // repeated, a NaN in every float type
constexpr Extent kMapExtent = {sizeof(TensorMap), 64, Use::Read};

/// The box that one thread copies. address[0] is its place in shared memory, address[1] the map, `op.list` the corner.
class Box {
 public:
  Box(Warp& warp, const Op& op, int lane, bool stores) : warp_(warp), op_(op), lane_(lane) {
    const Place place = locate(warp, op, lane, op.address[1], kMapExtent);
    if (Detector* detector = warp.detector(); detector && place.region->shadow) {
      Actor reader = detector->actor(warp, op, lane, Use::Read);
      reader.reads_tensor_map = true;
      detector->touch(reader, place, sizeof map_);
    }
    std::memcpy(&map_, place.host, sizeof map_);
    if (std::string defect = map_.defect(); !defect.empty()) refuse("its tensor map is not valid: " + defect);
    if (map_.rank != op.list.size())
      refuse(fmt::format("it has {} coordinates for {} dimensions", op.list.size(), map_.rank));
    element_bytes_ = bytes_of(map_.type());
    row_bytes_ = map_.box[0] * element_bytes_;
    for (int i = 0; i < map_.rank; ++i) {
      corner_[i] = static_cast<int32_t>(warp.rows[op.list[i]][lane]);
      if (stores && corner_[i] < 0) refuse("a store's coordinates can't be negative");
      counts_[i] = (map_.box[i] + map_.element_strides[i] - 1) / map_.element_strides[i];
      if (i > 0) rows_ *= counts_[i];
    }
    if (corner_[0] * element_bytes_ % 16 != 0) {
      fault(warp, op, lane, Finding::Kind::Misaligned,
            "a TMA copy starts at element {} of a row, which is not a multiple of 16 bytes", corner_[0]);
    }
  }

  uint64_t bytes() const { return rows_ * row_bytes_; }
  /// A row that is shorter than the swizzle still takes the whole of it.
  uint32_t pitch() const { return std::max(row_bytes_, map_.swizzle_span()); }
  uint64_t footprint() const { return rows_ * pitch(); }

  void load(BulkCopy& copy, const Place& tile, bool tracks_source) {
    std::array<std::byte, kMaxRowBytes> data;
    for (uint64_t row = 0; row < rows_; ++row) {
      uint16_t fill = map_.fills_with_nan != 0 ? kFillNan : 0;
      for (uint32_t at = 0; at < row_bytes_; at += sizeof fill) std::memcpy(&data[at], &fill, sizeof fill);
      if (auto part = part_in_tensor(row, Use::Read)) {
        if (tracks_source) copy.read(part->place, part->bytes);
        std::memcpy(&data[part->offset], part->place.host, part->bytes);
        if (map_.type() == Type::TF32) round_to_tf32(&data[part->offset], part->bytes);
      }
      for (uint32_t at = 0; at < row_bytes_; at += 16) copy.write(chunk(tile, row, at), &data[at], 16, map_.type());
    }
  }

  void store(BulkCopy& copy, const Place& tile) {
    std::array<std::byte, kMaxRowBytes> data;
    for (uint64_t row = 0; row < rows_; ++row) {
      auto part = part_in_tensor(row, Use::Write);
      if (!part) continue;
      for (uint32_t at = 0; at < part->bytes; at += 16) {
        Place source = chunk(tile, row, at);
        copy.read(source, 16);
        std::memcpy(&data[at], source.host, 16);
      }
      copy.write(part->place, data.data(), part->bytes, map_.type() == Type::TF32 ? Type::F32 : map_.type());
    }
  }

 private:
  struct Part {
    Place place;
    uint32_t offset;  // in the row
    uint32_t bytes;
  };

  [[noreturn]] void refuse(const std::string& reason) const {
    fault(warp_, op_, lane_, {Finding::Kind::IllegalInstruction, "a TMA copy can't run: " + reason});
  }

  static void round_to_tf32(std::byte* data, uint32_t bytes) {
    for (uint32_t at = 0, bits = 0; at < bytes; at += sizeof bits) {
      std::memcpy(&bits, data + at, sizeof bits);
      bits = float_bits(float_value(bits, Type::F32), Type::TF32);
      std::memcpy(data + at, &bits, sizeof bits);
    }
  }

  std::optional<Part> part_in_tensor(uint64_t row, Use use) const {
    int64_t first = std::max<int64_t>(corner_[0], 0);
    int64_t end = std::min(corner_[0] + map_.box[0], static_cast<int64_t>(map_.sizes[0]));
    if (first >= end) return std::nullopt;
    uint64_t address = map_.address + first * element_bytes_;
    for (int i = 1; i < map_.rank; ++i) {
      uint64_t coordinate = corner_[i] + row % counts_[i] * map_.element_strides[i];
      if (coordinate >= map_.sizes[i]) return std::nullopt;
      address += coordinate * map_.strides[i - 1];
      row /= counts_[i];
    }
    auto bytes = static_cast<uint32_t>((end - first) * element_bytes_);
    // A GPU clips a store only at whole chunks, so it overwrites what follows a row of any other length.
    if (use == Use::Write) bytes = (bytes + 15) / 16 * 16;
    return Part{locate(warp_, op_, lane_, Space::Global, address, {bytes, 16, use}),
                static_cast<uint32_t>((first - corner_[0]) * element_bytes_), bytes};
  }

  Place chunk(const Place& tile, uint64_t row, uint32_t offset) const {
    std::byte* shared = tile.region->block->shared;
    return {shared + swizzled(tile.host - shared + row * pitch() + offset, map_.swizzle_span()), tile.region};
  }

  Warp& warp_;
  const Op& op_;
  int lane_;
  TensorMap map_;
  std::array<int64_t, TensorMap::kMaxRank> corner_ = {};
  std::array<uint32_t, TensorMap::kMaxRank> counts_ = {};
  uint64_t rows_ = 1;
  uint32_t element_bytes_ = 0;
  uint32_t row_bytes_ = 0;
};

void run_tma(Warp& warp, const Op& op, Mask lanes) {
  bool stores = !(op.mode & kSignalsMbarrier);
  for (int lane : LanesOf{lanes}) {
    Box box(warp, op, lane, stores);
    Place tile = locate_shared(warp, op, lane, op.address[0], {box.footprint(), 128, stores ? Use::Read : Use::Write});
    bool first = true;
    for (const BulkTarget& target : bulk_targets(warp, op, lane, tile)) {
      BulkCopy copy(warp, op, lane, target.barrier);
      stores ? box.store(copy, tile) : box.load(copy, target.data, std::exchange(first, false));
      copy.complete(box.bytes());
    }
  }
}

void translate_tma(Translator& t) {
  size_t rank = t.require({"1d", "2d", "3d", "4d", "5d"}) + 1;
  t.cache_hints();
  t.take("tile");
  t.take("cta_group::1");
  Space to = t.space();
  Space from = t.space();
  bool stores = to == Space::Global;
  if ((stores ? from : to) != Space::Shared || (stores ? to : from) != Space::Global) t.unsupported();
  t.op.address[0] = t.address(stores ? 1 : 0, Space::Shared);
  const ptx::Operand& tensor = t.operand(stores ? 0 : 1);
  if (t.pick({"im2col", "im2col_no_offs", "tile::gather4", "tile::scatter4", "im2col::w", "im2col::w::128"}) >= 0) {
    t.unsupported("only tiled copies are");
  }
  if (tensor.kind != ptx::Operand::Kind::Address || tensor.items.size() != 2)
    t.malformed(tensor.position, "expected [tensor map, {coordinates}]");
  t.op.address[1] = t.address_of(tensor.items[0], Space::Generic);
  for (const ptx::Operand& coordinate : t.elements(tensor.items[1], rank))
    t.op.list.push_back(t.source(coordinate, Type::S32));
  bind_completion(t, 2);
  if (stores == ((t.op.mode & kSignalsMbarrier) != 0)) t.unsupported("this completion mechanism");
  t.program.uses_tiles = true;
  t.emit(run_tma);
}

void translate_tma_reduction(Translator& t) {
  t.op.mode = kReduces;
  t.op.size = static_cast<uint32_t>(take_reduction(t));
  translate_tma(t);
}

enum MapField : uint32_t {
  kAddress,
  kRank,
  kBox,
  kSize,
  kStride,
  kElementStride,
  kElement,
  kInterleave,
  kSwizzle,
  kFill
};

void replace_field(TensorMap& map, const Op& op, uint64_t wide) {
  using Element = TensorMapSpec::Element;
  // The instruction numbers the types in another order than the driver.
  constexpr Element kElements[] = {Element::U8,   Element::U16,  Element::U32,    Element::I32,    Element::U64,
                                   Element::I64,  Element::F16,  Element::F32,    Element::F32Ftz, Element::F64,
                                   Element::BF16, Element::TF32, Element::TF32Ftz};
  auto value = static_cast<uint32_t>(wide);
  if (op.mode == kAddress) map.address = wide;
  if (op.mode == kRank) map.rank = std::min(value, 254U) + 1;
  if (op.mode == kBox) map.box[op.size] = value;
  if (op.mode == kSize) map.sizes[op.size] = value;
  if (op.mode == kStride) map.strides[op.size] = wide;
  if (op.mode == kElementStride) map.element_strides[op.size] = value;
  if (op.mode == kElement) map.element = kElements[op.size];
  if (op.mode == kSwizzle) map.swizzle = static_cast<TensorMapSpec::Swizzle>(op.size);
  if (op.mode == kFill) map.fills_with_nan = op.size;
}

void translate_replace(Translator& t) {
  uint32_t field = t.op.mode =
      t.require({"global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride", "elemtype",
                 "interleave_layout", "swizzle_mode", "fill_mode"});
  t.require({"tile"});
  t.require({"b1024"});
  t.op.address[0] = t.address(0, t.space());
  Type type = t.type({field == kAddress || field == kStride ? Type::B64 : Type::B32});
  bool has_ordinal = field >= kBox && field <= kElementStride;
  if (has_ordinal) t.op.size = t.immediate(1, 0, field == kStride ? 3 : 4);
  if (field >= kElement) {
    t.op.size = t.immediate(1, 0, 15);
    if (t.op.size > (field == kElement ? 12 : field == kSwizzle ? 3 : field == kFill ? 1 : 0))
      t.unsupported("this value");
  } else {
    t.op.r[1] = t.source(has_ordinal ? 2 : 1, type);
  }
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) {
      Place place = locate(warp, op, lane, op.address[0], {sizeof(TensorMap), 128, Use::Write});
      TensorMap map;
      std::memcpy(&map, place.host, sizeof map);
      replace_field(map, op, warp.read64(op.r[1], lane));
      write_weak(warp, op, lane, place, &map, sizeof map);
    }
  });
}

void translate_publish_map(Translator& t) {
  t.op.address = {t.address(0, Space::Global), t.address(1, Space::Shared)};
  t.op.flow = Flow::Aligned;
  t.ignore_rest();
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    int lane = first_lane(lanes);
    TensorMap map;
    std::memcpy(&map, locate(warp, op, lane, op.address[1], kMapExtent).host, sizeof map);
    write_weak(warp, op, lane, locate(warp, op, lane, op.address[0], {sizeof map, 128, Use::Write}), &map, sizeof map);
    if (Detector* detector = warp.detector()) {
      detector->synchronise(warp, lanes);
      detector->tensor_map_fence(warp, lanes, Order::Release);
    }
  });
}

}  // namespace

InstructionTable tma_instructions() {
  return {
      {"cp.async.bulk.tensor", translate_tma},
      {"cp.reduce.async.bulk.tensor", translate_tma_reduction},
      {"tensormap.replace", translate_replace},
      {"tensormap.cp_fenceproxy", translate_publish_map},
  };
}

}  // namespace warpsmith::sim
