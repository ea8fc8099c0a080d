// cp.async, cp.async.bulk, st.async and their groups.
#include <cstring>

#include "verify/sim/isa/bulk_copy.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

/// r[1] is the bytes to read, or with `op.mode` a predicate that says to read none.
void run_small_copy(Warp& warp, const Op& op, Mask lanes) {
  Places targets;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Write}, targets);
  Detector* detector = warp.detector();
  Places sources;
  Mask reading = 0;
  for (int lane : LanesOf{lanes}) {
    uint32_t operand = warp.rows[op.r[1]][lane];
    uint32_t bytes = op.mode == 0 ? operand : operand != 0 ? 0 : op.size;
    if (bytes > op.size) {
      fault(warp, op, lane, Finding::Kind::IllegalInstruction, "a copy of {} bytes reads {}", op.size, bytes);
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

void translate_small_copy(Translator& t) {
  t.cache_hints();
  if (t.space() != Space::Shared || t.space() != Space::Global) t.unsupported();
  t.op.address = {t.address(0, Space::Shared), t.address(1, Space::Global)};
  t.op.size = t.immediate(2, 4, 16);
  if (!std::has_single_bit(t.op.size)) t.malformed(t.operand(2).position, "cp.async copies 4, 8 or 16 bytes");
  t.op.mode = t.operand_count() > 3 && t.is_predicate(t.operand(3));
  t.op.r[1] = t.operand_count() > 3 ? t.source(3, t.op.mode != 0 ? Type::Pred : Type::U32) : t.constant(t.op.size);
  t.emit(run_small_copy);
}

void commit_copies(Warp& warp, const Op&, Mask lanes) { warp.copies.commit(lanes); }

void wait_for_copies(Warp& warp, const Op& op, Mask lanes) {
  if (Detector* detector = warp.detector())
    detector->wait_for_groups(warp, lanes, Via::CopyGroup, warp.copies, op.size);
}

void translate_wait_group(Translator& t) {
  t.op.size = t.immediate(0, 0, INT32_MAX);
  t.emit(wait_for_copies);
}

void translate_wait_all(Translator& t) {
  t.emit(commit_copies);
  t.emit(wait_for_copies);
}

void run_bulk_copy(Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{lanes}) {
    uint32_t bytes = warp.rows[op.r[1]][lane];
    if (bytes % 16 != 0) {
      fault(warp, op, lane, Finding::Kind::Misaligned, "a bulk copy of {} bytes, which is not a multiple of 16", bytes);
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

void take_reduction_and_type(Translator& t) {
  t.op.mode |= kReduces;
  t.op.size = static_cast<uint32_t>(take_reduction(t));
  t.op.type = t.type(
      {Type::F16, Type::BF16, Type::B32, Type::U32, Type::S32, Type::B64, Type::U64, Type::S64, Type::F32, Type::F64});
}

void translate_bulk_copy(Translator& t) {
  t.cache_hints();
  t.op.address[0] = t.address(0, t.space());
  t.op.address[1] = t.address(1, t.space());
  t.op.r[1] = t.source(2, Type::U32);
  bind_completion(t, 3);
  t.emit(run_bulk_copy);
}

void translate_bulk_reduction(Translator& t) {
  take_reduction_and_type(t);
  translate_bulk_copy(t);
}

void translate_bulk_wait(Translator& t) {
  t.op.mode = t.take("read");
  t.op.size = t.immediate(0, 0, INT32_MAX);
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    Detector* detector = warp.detector();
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
void translate_remote_store(Translator& t) {
  t.ordering(Order::Weak, Scope::Cluster);
  uint32_t length = 1;
  if (kReducing) {
    take_reduction_and_type(t);
  } else {
    length = take_vector_type(t);
  }
  t.op.address[0] = t.address(0, t.space());
  t.list_sources(1, t.op.type, length);
  t.split_list_into_rows(t.op.type);
  bind_completion(t, 2);
  if (bits_of(t.op.type) < 32 || (t.op.mode & ~kReduces) != kSignalsMbarrier) t.unsupported();
  t.emit(run_remote_store);
}

}  // namespace

InstructionTable async_copy_instructions() {
  return {
      {"cp.async", translate_small_copy},
      {"cp.async.commit_group", [](Translator& t) { t.emit(commit_copies); }},
      {"cp.async.wait_group", translate_wait_group},
      {"cp.async.wait_all", translate_wait_all},
      {"cp.async.bulk", translate_bulk_copy},
      {"cp.reduce.async.bulk", translate_bulk_reduction},
      {"cp.async.bulk.commit_group",
       [](Translator& t) { t.emit(+[](Warp& warp, const Op&, Mask lanes) { warp.bulk_copies.commit(lanes); }); }},
      {"cp.async.bulk.wait_group", translate_bulk_wait},
      {"st.async", translate_remote_store<false>},
      {"red.async", translate_remote_store<true>},
  };
}

}  // namespace warpsmith::sim
