#include <cstring>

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
  Detector* detector = warp.detector();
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
void translate_atomic(Translator& t) {
  t.ordering(Order::Relaxed, Scope::Grid);
  t.cache_hints();
  Space space = t.space();
  if (space != Space::Generic) t.info.family += fmt::format(".{}", name_of(space));
  Reduction reduction = take_reduction(t);
  t.op.mode = static_cast<uint32_t>(reduction);
  uint32_t length = take_vector_type(t);
  size_t address = kReturns ? 1 : 0;
  t.op.address[0] = t.address(address, space);
  t.list_sources(address + 1, t.op.type, length);
  if (reduction == Reduction::CompareAndSwap) t.list_sources(address + 2, t.op.type, length);
  if (kReturns && t.operand(0).name == "_") {
    t.op.list.resize(t.op.list.size() + length, kSink);
  } else if (kReturns) {
    t.list_results(0, t.op.type, length);
  }
  t.split_list_into_rows(t.op.type);
  if (kReturns) t.polls();
  t.op.observes = kReturns;
  t.emit(run_atomic<kReturns>);
}

}  // namespace

InstructionTable atomic_instructions() { return {{"atom", translate_atomic<true>}, {"red", translate_atomic<false>}}; }

}  // namespace warpsmith::sim
