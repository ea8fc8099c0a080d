// cp.async, cp.async.bulk, st.async and their groups.
#include <cstring>

#include "ir/support/error.h"
#include "verify/sim/isa/bulk_copy.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

/// r[1] is the bytes to read, or with `op.mode` a predicate that says to read none.
void run_small_copy(Warp& warp, const Op& op, Mask lanes) {
  Places targets;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Write}, targets);
  Detector* detector = warp.cluster->detector.get();
  Places sources;
  Mask reading = 0;
  for (int lane : LanesOf{lanes}) {
    uint32_t operand = warp.rows[op.r[1]][lane];
    uint32_t bytes = op.mode == 0 ? operand : operand != 0 ? 0 : op.size;
    if (bytes > op.size) {
      fault(warp, op, lane,
            {Finding::Kind::IllegalInstruction, fmt::format("a copy of {} bytes reads {}", op.size, bytes)});
    }
    auto actor = [&](Use use) {
      return detector->async_actor(warp, op, lane, use, Via::CopyGroup, detector->agent_of(warp, Via::CopyGroup),
                                   warp.copies.open);
    };
    LaneBytes data = {};
    if (bytes > 0) {
      const Place& source = sources[lane] = locate(warp, op, lane, op.address[1], {bytes, op.size, Use::Read});
      if (source.region->shadow) detector->touch(actor(Use::Read), source, bytes);
      std::memcpy(data.data(), source.host, bytes);
      reading |= lane_bit(lane);
    }
    if (detector) {
      detector->touch(actor(Use::Write), targets[lane], op.size, data.data());
    } else {
      std::memcpy(targets[lane].host, data.data(), op.size);
    }
  }
  if (!detector) return;
  detector->count_traffic(op, lanes, targets, op.size);
  detector->count_traffic(op, reading, sources, op.size);
}

void decode_small_copy(Decoder& d) {
  d.cache_hints();
  if (d.space() != Space::Shared || d.space() != Space::Global) d.unsupported();
  d.op.address = {d.address(0, Space::Shared), d.address(1, Space::Global)};
  d.op.size = d.immediate(2, 4, 16);
  if (!std::has_single_bit(d.op.size)) d.malformed(d.operand(2).position, "cp.async copies 4, 8 or 16 bytes");
  d.op.mode = d.operand_count() > 3 && d.is_predicate(d.operand(3));
  d.op.r[1] = d.operand_count() > 3 ? d.source(3, d.op.mode != 0 ? Type::Pred : Type::U32) : d.constant(d.op.size);
  d.emit(run_small_copy);
}

void commit_copies(Warp& warp, const Op&, Mask lanes) { warp.copies.commit(lanes); }

void wait_for_copies(Warp& warp, const Op& op, Mask lanes) {
  if (Detector* detector = warp.cluster->detector.get())
    detector->wait_for_groups(warp, lanes, Via::CopyGroup, warp.copies, op.size);
}

void decode_wait_group(Decoder& d) {
  d.op.size = d.immediate(0, 0, INT32_MAX);
  d.emit(wait_for_copies);
}

void decode_wait_all(Decoder& d) {
  d.emit(commit_copies);
  d.emit(wait_for_copies);
}

void run_bulk_copy(Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{lanes}) {
    uint32_t bytes = warp.rows[op.r[1]][lane];
    if (bytes % 16 != 0) {
      fault(warp, op, lane,
            {Finding::Kind::Misaligned, fmt::format("a bulk copy of {} bytes, which is not a multiple of 16", bytes)});
    }
    if (bytes == 0) continue;
    Place source = locate(warp, op, lane, op.address[1], {bytes, 16, Use::Read});
    for (const BulkTarget& target :
         bulk_targets(warp, op, lane, locate(warp, op, lane, op.address[0], {bytes, 16, Use::Write}))) {
      BulkCopy copy(warp, op, lane, target.barrier);
      copy.read(source, bytes);
      copy.write(target.data, source.host, bytes, op.type);
      copy.complete(bytes);
    }
  }
}

void take_reduction_and_type(Decoder& d) {
  d.op.mode |= kReduces;
  d.op.size = static_cast<uint32_t>(take_reduction(d));
  d.op.type = d.type(
      {Type::F16, Type::BF16, Type::B32, Type::U32, Type::S32, Type::B64, Type::U64, Type::S64, Type::F32, Type::F64});
}

void decode_bulk_copy(Decoder& d) {
  d.cache_hints();
  d.op.address[0] = d.address(0, d.space());
  d.op.address[1] = d.address(1, d.space());
  d.op.r[1] = d.source(2, Type::U32);
  bind_completion(d, 3);
  d.emit(run_bulk_copy);
}

void decode_bulk_reduction(Decoder& d) {
  take_reduction_and_type(d);
  decode_bulk_copy(d);
}

void decode_bulk_wait(Decoder& d) {
  d.op.mode = d.take("read");
  d.op.size = d.immediate(0, 0, INT32_MAX);
  d.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    Detector* detector = warp.cluster->detector.get();
    if (detector) detector->wait_for_groups(warp, lanes, Via::BulkRead, warp.bulk_copies, op.size);
    if (detector && op.mode == 0) detector->wait_for_groups(warp, lanes, Via::BulkWrite, warp.bulk_copies, op.size);
  });
}

void run_remote_store(Warp& warp, const Op& op, Mask lanes) {
  uint32_t bytes = op.list.size() * sizeof(uint32_t);
  for (int lane : LanesOf{lanes}) {
    LaneBytes data;
    registers_to_bytes(warp, op.list, op.type, lane, data.data());
    BulkTarget target =
        bulk_targets(warp, op, lane, locate(warp, op, lane, op.address[0], {bytes, bytes, Use::Write}))[0];
    BulkCopy copy(warp, op, lane, target.barrier, Via::RemoteStore);
    copy.write(target.data, data.data(), bytes, op.type);
    copy.complete(bytes);
  }
}

template <bool kReducing>
void decode_remote_store(Decoder& d) {
  d.ordering(Order::Weak, Scope::Cluster);
  uint32_t length = 1;
  if (kReducing) {
    take_reduction_and_type(d);
  } else {
    length = take_vector_type(d);
  }
  d.op.address[0] = d.address(0, d.space());
  d.list_sources(1, d.op.type, length);
  d.split_list_into_rows(d.op.type);
  bind_completion(d, 2);
  if (bits_of(d.op.type) < 32 || (d.op.mode & ~kReduces) != kSignalsMbarrier) d.unsupported();
  d.emit(run_remote_store);
}

}  // namespace

InstructionTable async_copy_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"cp.async", decode_small_copy},
      {"cp.async.commit_group", [](Decoder& d) { d.emit(commit_copies); }},
      {"cp.async.wait_group", decode_wait_group},
      {"cp.async.wait_all", decode_wait_all},
      {"cp.async.bulk", decode_bulk_copy},
      {"cp.reduce.async.bulk", decode_bulk_reduction},
      {"cp.async.bulk.commit_group",
       [](Decoder& d) { d.emit(+[](Warp& warp, const Op&, Mask lanes) { warp.bulk_copies.commit(lanes); }); }},
      {"cp.async.bulk.wait_group", decode_bulk_wait},
      {"st.async", decode_remote_store<false>},
      {"red.async", decode_remote_store<true>},
  };
  return kTable;
}

}  // namespace warpsmith::sim
