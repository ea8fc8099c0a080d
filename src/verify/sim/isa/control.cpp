// Traps, register budgets, and hints that change no value. Branches and calls are in translate/lower.cpp.
#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kRegistersPerMultiprocessor = 65536;

void translate_hint(Translator& t) {
  t.ignore_rest();
  t.emit(do_nothing);
}

/// Launches run one after another here, so only the checks are left.
void translate_grid_dependency(Translator& t) {
  if (t.require({"launch_dependents", "wait"}) == 0) return t.emit(do_nothing);
  t.emit(+[](Warp& warp, const Op&, Mask lanes) {
    if (Detector* detector = warp.detector()) detector->await_previous_launch(warp, lanes);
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

void translate_setmaxnreg(Translator& t) {
  t.op.mode = t.require({"dec", "inc"});
  t.require({"sync"});
  t.require({"aligned"});
  t.type({Type::U32});
  t.op.size = t.immediate(0, 24, 256);
  if (t.op.size % 8 != 0) t.malformed(t.operand(0).position, "a register count must be a multiple of 8");
  t.op.flow = Flow::Aligned;

  // ptxas starts such a kernel with the most registers that its launch bounds allow, and without any ignores this.
  auto attribute = [&](std::string_view name) -> uint64_t {
    auto found = t.program.kernel->attributes.find(name);
    return found == t.program.kernel->attributes.end() ? 0 : std::min<uint64_t>(volume(found->second), 65536);
  };
  uint64_t threads =
      std::max(attribute("maxntid"), attribute("reqntid")) * std::max<uint64_t>(attribute("minnctapersm"), 1);
  t.op.target = attribute("maxnreg");
  if (t.op.target == 0)
    t.op.target = threads == 0 ? 256 : std::min<uint64_t>(256, kRegistersPerMultiprocessor / threads / 8 * 8);
  t.emit(set_register_limit);
}

}  // namespace

void translate_trap(Translator& t) {
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    fault(warp, op, first_lane(lanes), Finding::Kind::Trap, "the kernel traps, or fails an assertion");
  });
}

InstructionTable control_instructions() {
  return {
      {"trap", translate_trap},
      {"brkpt", translate_trap},
      {"setmaxnreg", translate_setmaxnreg},
      {"nanosleep", translate_hint},
      {"pmevent", translate_hint},
      {"griddepcontrol", translate_grid_dependency},
      {"prefetch", translate_hint},
      {"prefetchu", translate_hint},
      {"applypriority", translate_hint},
      {"cp.async.bulk.prefetch", translate_hint},
  };
}

}  // namespace warpsmith::sim
