// A warpgroup's MMAs. The last of its four warps to arrive computes for all.
#include <cstring>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/fragment.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/tensor_layout.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

constexpr int kGroupWarps = 4;
constexpr uint32_t kWarpRows = 16;
constexpr uint32_t kChunkBytes = 16;

// `op.mode`. r[1] and r[2] are the descriptors, r[3] says to add to D, and `op.list` has D and then any A.
constexpr uint32_t kAInRegisters = 1;
constexpr uint32_t kTransposesA = 2;
constexpr uint32_t kTransposesB = 4;
constexpr uint32_t kNegates = 8;

struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start((bits & 0x3fff) << 4),
        leading((bits >> 16 & 0x3fff) << 4),
        stride((bits >> 32 & 0x3fff) << 4),
        base_row(bits >> 49 & 7),
        span(bits >> 62 == 0 ? 16 : 256 >> (bits >> 62)) {}

  /// Chunk `chunk` along K of one row of M or N.
  uint32_t k_major(uint32_t row, uint32_t chunk) const {
    return finish(row / 8 * stride + row % 8 * span + chunk * (span == 16 ? leading : kChunkBytes));
  }

  /// Chunk `chunk` along M or N at one K.
  uint32_t mn_major(uint32_t k, uint32_t chunk) const {
    if (span == 16) return finish(chunk * stride + k % 8 * span + k / 8 * leading);
    uint32_t across = span / kChunkBytes;
    return finish(chunk % across * kChunkBytes + chunk / across * leading + k % 8 * span + k / 8 * stride);
  }

  uint32_t finish(uint32_t offset) const { return swizzled(start + offset, span, base_row); }

  uint32_t start, leading, stride, base_row, span;
};

/// Rows of M or N of an operand in shared memory, and where their values go.
struct SharedOperand {
  Descriptor descriptor;
  Type type;
  bool transposed;
  uint32_t first_row, rows;
  float* values;
  uint32_t row_stride, k_stride;
};

void read_operand(std::span<Warp* const> readers, const Op& op, const SharedOperand& operand) {
  Warp& warp = *readers[0];
  Detector* detector = warp.detector();
  std::vector<Actor> actors;
  for (Warp* reader : detector ? readers : readers.first(0)) {
    actors.push_back(detector->async_actor(*reader, op, 0, Use::Read, Via::Wgmma,
                                           detector->agent_of(*reader, Via::Wgmma), reader->wgmmas.open));
  }
  const uint32_t bits = bits_of(operand.type);
  const uint32_t per_chunk = kChunkBytes * 8 / bits;
  auto read_chunk = [&](uint32_t address, float* to, uint32_t step) {
    Place place = locate(warp, op, 0, Space::Shared, address, {kChunkBytes, kChunkBytes, Use::Read});
    for (const Actor& actor : actors) detector->touch(actor, place, kChunkBytes);
    std::array<uint32_t, 4> words;
    std::memcpy(words.data(), place.host, kChunkBytes);
    for (uint32_t i = 0; i < per_chunk; ++i)
      to[i * step] = operand_value(words[i * bits / 32] >> (i * bits % 32), operand.type);
  };
  for (uint32_t row = 0; row < operand.rows; row += operand.transposed ? per_chunk : 1) {
    for (uint32_t k = 0; k < op.shape[2]; k += operand.transposed ? 1 : per_chunk) {
      float* to = operand.values + row * operand.row_stride + k * operand.k_stride;
      if (operand.transposed) {
        read_chunk(operand.descriptor.mn_major(k, (operand.first_row + row) / per_chunk), to, operand.row_stride);
      } else {
        read_chunk(operand.descriptor.k_major(operand.first_row + row, k / per_chunk), to, operand.k_stride);
      }
    }
  }
}

uint64_t common_descriptor(std::span<Warp* const> warps, const Op& op, Reg reg) {
  uint64_t bits = warps[0]->read64(reg, 0);
  for (Warp* warp : warps) {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (warp->read64(reg, lane) == bits) continue;
      fault(*warp, op, lane, Finding::Kind::IllegalInstruction,
            "the threads of a warpgroup give wgmma different descriptors");
    }
  }
  return bits;
}

void multiply_for_group(std::span<Warp* const> warps, const Op& op) {
  uint32_t n = op.shape[1];
  uint32_t k = op.shape[2];
  thread_local std::vector<float> scratch;
  scratch.resize(k * n + kWarpRows * (k + n));
  float* b = scratch.data();
  float* a = b + k * n;
  float* product = a + kWarpRows * k;
  Fragment result{Fragment::Matrix::Accumulator, op.type, kWarpRows, n};
  std::span<const Reg> d = std::span(op.list).first(result.registers());

  Descriptor a_descriptor(common_descriptor(warps, op, op.r[1]));
  read_operand(
      warps, op,
      {Descriptor(common_descriptor(warps, op, op.r[2])), op.from[1], (op.mode & kTransposesB) != 0, 0, n, b, 1, n});
  for (uint32_t i = 0; i < kGroupWarps; ++i) {
    Warp& warp = *warps[i];
    if (op.mode & kAInRegisters) {
      read_fragment(warp, {Fragment::Matrix::A, op.from[0], kWarpRows, k}, std::span(op.list).last(4), a, k, 1);
    } else {
      read_operand(warps.subspan(i, 1), op,
                   {a_descriptor, op.from[0], (op.mode & kTransposesA) != 0, i * kWarpRows, kWarpRows, a, k, 1});
    }
    for (uint32_t at = 0; (op.mode & kNegates) && at < kWarpRows * k; ++at) a[at] = -a[at];
    multiply_matrices(a, b, product, kWarpRows, n, k);
    accumulate(warp, result, d, op.type, warp.rows[op.r[3]][0] != 0 ? d : d.first(0), product, op.saturate);
    warp.blocked_at = nullptr;
  }
}

void run_wgmma(Warp& warp, const Op& op, Mask lanes) {
  require_whole_warp(warp, op, lanes);
  Block& block = *warp.block;
  size_t first = warp.index / kGroupWarps * kGroupWarps;
  Warpgroup& group = block.warpgroups[warp.index / kGroupWarps];
  if (first + kGroupWarps > block.warps.size() || (group.arrived > 0 && group.at != &op)) {
    fault(warp, op, 0, Finding::Kind::BarrierMisuse, "all four warps of a warpgroup must run the same wgmma");
  }
  if (Detector* detector = warp.detector()) detector->synchronise(warp, kAllLanes);
  group.at = &op;
  if (++group.arrived < kGroupWarps) return warp.block_at(op);
  group.arrived = 0;
  multiply_for_group(std::span(block.warps).subspan(first, kGroupWarps), op);
}

void take_wgmma_types(Translator& t) {
  Op& op = t.op;
  op.shape = t.shape();
  op.type = t.type({Type::F16, Type::F32, Type::S32});
  for (int i = 0; i < 2; ++i)
    op.from[i] = t.type({Type::F16, Type::BF16, Type::TF32, Type::E4M3, Type::E5M2, Type::U8, Type::S8, Type::B1});
  op.saturate = t.take("satfinite");
  if (op.from[0] == Type::B1 && t.take("popc")) t.require({"and"});
  auto [m, n, k] = op.shape;
  if (m != 64 || n % 8 != 0 || k * bits_of(op.from[0]) != 256 || k * bits_of(op.from[1]) != 256 ||
      is_float(op.type) != is_float(op.from[0]) || is_float(op.type) != is_float(op.from[1])) {
    t.unsupported("this shape with these types");
  }
}

void translate_wgmma(Translator& t) {
  Op& op = t.op;
  take_warp_wide(t);
  take_wgmma_types(t);
  op.r[2] = t.source(2, Type::B64);
  op.r[3] = t.source(3, Type::Pred);
  bool a_in_registers = t.operand(1).kind == ptx::Operand::Kind::Vector;
  if (!a_in_registers) op.r[1] = t.source(1, Type::B64);
  t.info.reads.clear();  // it keeps only its accumulators and A
  t.list_results(0, op.type == Type::F32 ? Type::F32 : Type::B32, op.shape[1] * bits_of(op.type) / 64);
  if (a_in_registers) {
    op.mode |= kAInRegisters;
    t.list_sources(1, Type::B32, 4);
  }
  size_t next = 4;
  for (int scale = 0; is_float(op.type) && scale < 2; ++scale) {
    if (t.immediate(next++, -1, 1) < 0) op.mode ^= kNegates;
  }
  if (bits_of(op.from[0]) == 16) {
    if (!a_in_registers && t.immediate(next++, 0, 1) != 0) op.mode |= kTransposesA;
    if (t.immediate(next, 0, 1) != 0) op.mode |= kTransposesB;
  }
  t.info.role = OpInfo::Role::Wgmma;
  t.program.uses_wgmma = t.program.uses_tiles = true;
  t.emit(run_wgmma);
}

void translate_wgmma_fence(Translator& t) {
  take_warp_wide(t);
  t.emit(+[](Warp& warp, const Op&, Mask) {
    if (Detector* detector = warp.detector()) detector->fence_registers(warp);
  });
}

void translate_wgmma_commit(Translator& t) {
  take_warp_wide(t);
  t.emit(+[](Warp& warp, const Op&, Mask lanes) { warp.wgmmas.commit(lanes); });
}

void translate_wgmma_wait(Translator& t) {
  take_warp_wide(t);
  t.op.size = t.immediate(0, 0, INT32_MAX);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    if (Detector* detector = warp.detector()) detector->wait_for_groups(warp, lanes, Via::Wgmma, warp.wgmmas, op.size);
  });
}

}  // namespace

InstructionTable wgmma_instructions() {
  return {
      {"wgmma.mma_async", translate_wgmma},
      {"wgmma.fence", translate_wgmma_fence},
      {"wgmma.commit_group", translate_wgmma_commit},
      {"wgmma.wait_group", translate_wgmma_wait},
  };
}

}  // namespace warpsmith::sim
