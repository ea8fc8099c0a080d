#include <cstring>

#include "ir/support/error.h"
#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/isa/transfer.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

/// `op.list` holds the operand, the replacement for a compare-and-swap, and the result, all of one length.
template <bool kReturns>
void run_atomic(Warp& warp, const Op& op, Mask lanes) {
  // Triton's own lock reads a count in every warp, and sets it in one with no barrier between.
  warp.gave_way = warp.cluster->grid.options.replicated_loads && !warp.gave_way;
  if (warp.gave_way) {
    warp.signal = Warp::Signal::Retry;
    return;
  }
  auto reduction = static_cast<Reduction>(op.mode);
  bool compares = reduction == Reduction::CompareAndSwap;
  std::span<const Reg> rows = op.list;
  size_t length = rows.size() / (1 + compares + kReturns);
  Places places;
  locate_lanes(warp, op, lanes, op.address[0], {op.size, op.size, Use::Update}, places);
  Detector* detector = warp.cluster->detector.get();
  Release release = detector ? detector->prepare_release(warp, op, lanes) : Release{};
  uint64_t signature = lanes;
  bool changed = false;
  bool global = false;
  for (int lane : LanesOf{lanes}) {
    const Place& place = places[lane];
    LaneBytes operand;
    LaneBytes old;
    registers_to_bytes(warp, rows.first(length), op.type, lane, operand.data());
    auto lock = lock_place(warp, place);
    if (detector) detector->write_strong(warp, op, lane, Use::Update, release, place, nullptr, kReturns ? lanes : 0);
    std::memcpy(old.data(), place.host, op.size);
    if (!compares) {
      reduce_into(place, operand.data(), op.size, reduction, op.type);
    } else if (std::memcmp(old.data(), operand.data(), op.size) == 0) {
      registers_to_bytes(warp, rows.subspan(length, length), op.type, lane, place.host);
    }
    changed |= std::memcmp(old.data(), place.host, op.size) != 0;
    global |= place.region->space == Space::Global;
    if (kReturns) {
      bytes_to_registers(warp, rows.last(length), op.type, lane, old.data());
      signature = mix_into_signature(signature, place, old.data(), op.size);
    }
  }
  warp.cluster->progressed |= changed;
  if (kReturns && !changed) note_poll(warp, op, lanes, signature, global);
}

template <bool kReturns>
void decode_atomic(Decoder& d) {
  d.ordering(Order::Relaxed, Scope::Grid);
  d.cache_hints();
  Space space = d.space();
  if (space != Space::Generic) d.info.family += fmt::format(".{}", name_of(space));
  Reduction reduction = take_reduction(d);
  d.op.mode = static_cast<uint32_t>(reduction);
  uint32_t length = take_vector_type(d);
  size_t address = kReturns ? 1 : 0;
  d.op.address[0] = d.address(address, space);
  d.list_sources(address + 1, d.op.type, length);
  if (reduction == Reduction::CompareAndSwap) d.list_sources(address + 2, d.op.type, length);
  if (kReturns && d.operand(0).name == "_") {
    d.op.list.resize(d.op.list.size() + length, kSink);
  } else if (kReturns) {
    d.list_results(0, d.op.type, length);
  }
  d.split_list_into_rows(d.op.type);
  if (kReturns) d.polls();
  d.op.observes = kReturns;
  d.emit(run_atomic<kReturns>);
}

}  // namespace

InstructionTable atomic_instructions() {
  static constexpr InstructionEntry kTable[] = {{"atom", decode_atomic<true>}, {"red", decode_atomic<false>}};
  return kTable;
}

}  // namespace warpsmith::sim
