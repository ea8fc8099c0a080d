// Traps, register budgets, and hints that change no value. Branches and calls are in decode/lower.cpp.
#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kRegistersPerMultiprocessor = 65536;

void decode_hint(Decoder& d) {
  d.ignore_rest();
  d.emit(do_nothing);
}

/// Launches run one after another here, so only the checks are left.
void decode_grid_dependency(Decoder& d) {
  if (d.require({"launch_dependents", "wait"}) == 0) return d.emit(do_nothing);
  d.emit(+[](Warp& warp, const Op&, Mask lanes) {
    if (Detector* detector = warp.cluster->detector.get()) detector->await_previous_launch(warp, lanes);
  });
}

/// Waits until the block's pool, of `op.target` registers a thread, has enough.
void set_register_limit(Warp& warp, const Op& op, Mask lanes) {
  uint32_t taken = op.size;
  for (const Warp* other : warp.block->warps) {
    if (other != &warp) taken += other->register_limit != 0 ? other->register_limit : op.target;
  }
  if (op.mode == 0 || taken <= op.target * warp.block->warps.size()) {
    warp.register_limit = op.size;
    return;
  }
  rest(warp, op, lanes);
  warp.signal = Warp::Signal::Retry;
}

void decode_setmaxnreg(Decoder& d) {
  d.op.mode = d.require({"dec", "inc"});
  d.require({"sync"});
  d.require({"aligned"});
  d.type({Type::U32});
  d.op.size = d.immediate(0, 24, 256);
  if (d.op.size % 8 != 0) d.malformed(d.operand(0).position, "a register count must be a multiple of 8");
  d.op.flow = Flow::Aligned;

  // ptxas starts such a kernel with the most registers that its launch bounds allow, and without any ignores this.
  auto attribute = [&](std::string_view name) -> uint64_t {
    auto found = d.program.kernel->attributes.find(name);
    return found == d.program.kernel->attributes.end() ? 0 : std::min<uint64_t>(volume(found->second), 65536);
  };
  uint64_t threads =
      std::max(attribute("maxntid"), attribute("reqntid")) * std::max<uint64_t>(attribute("minnctapersm"), 1);
  d.op.target = attribute("maxnreg");
  if (d.op.target == 0)
    d.op.target = threads == 0 ? 256 : std::min<uint64_t>(256, kRegistersPerMultiprocessor / threads / 8 * 8);
  d.emit(set_register_limit);
}

}  // namespace

void decode_trap(Decoder& d) {
  d.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    fault(warp, op, first_lane(lanes), {Finding::Kind::Trap, "the kernel traps, or fails an assertion"});
  });
}

InstructionTable control_instructions() {
  static constexpr InstructionEntry kTable[] = {
      {"trap", decode_trap},
      {"brkpt", decode_trap},
      {"setmaxnreg", decode_setmaxnreg},
      {"nanosleep", decode_hint},
      {"pmevent", decode_hint},
      {"griddepcontrol", decode_grid_dependency},
      {"prefetch", decode_hint},
      {"prefetchu", decode_hint},
      {"applypriority", decode_hint},
      {"cp.async.bulk.prefetch", decode_hint},
  };
  return kTable;
}

}  // namespace warpsmith::sim
