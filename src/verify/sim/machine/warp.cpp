// The interpreter's loop, and independent scheduling of a warp's lanes.
#include <utility>

#include "ir/support/error.h"
#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

using State = Path::State;
constexpr uint64_t kStepsPerTurn = 1 << 14;
/// A load that a later warp runs ahead of a store is taken for a replica's, so a warp goes on until it waits.
constexpr uint64_t kStepsPerReplicatedTurn = 1 << 24;

void add_path(Warp& warp, uint32_t pc, Mask lanes, State state = State::Ready) {
  if (lanes == 0) return;
  for (Path& path : warp.paths) {
    if (path.pc != pc) continue;
    path.lanes |= lanes;
    if (path.state != State::Resting || state != State::Resting) path.state = State::Ready;
    return;
  }
  warp.paths.push_back({pc, lanes, state});
}

void exit_lanes(Warp& warp, Mask lanes) {
  warp.live &= ~lanes;
  warp.cluster->progressed = true;
  for (Path& path : warp.paths) {
    if (path.state == State::Joining) path.state = State::Ready;
  }
  if (warp.live != 0) return;
  --warp.block->live_warps;
  if (Detector* detector = warp.detector()) {
    warp.block->exited = warp.block->exited.with(detector->release(warp, kAllLanes));
  }
  leave_barriers(warp);
}

/// Those of `present` that wait for no lane outside it.
Mask complete_lanes(const Warp& warp, const Op& op, Mask present) {
  if (op.flow != Flow::JoinMembers) return present == warp.live ? present : 0;
  Mask complete = 0;
  for (int lane : LanesOf{present}) {
    Mask members = warp.rows[op.r[5]][lane];
    if ((members & lane_bit(lane)) && (members & warp.live & ~present) == 0) complete |= lane_bit(lane);
  }
  return complete;
}

void check_membership(const Warp& warp, const Op& op, Mask lanes) {
  for (int lane : LanesOf{op.flow == Flow::JoinMembers ? lanes : 0}) {
    Mask members = warp.rows[op.r[5]][lane];
    if (members & lane_bit(lane)) continue;
    fault(warp, op, lane, Finding::Kind::BarrierMisuse, "lane {} is not in its own member mask {:#010x}", lane,
          members);
  }
}

/// Runs one path until it splits, waits, may meet another, or the turn ends.
void run_path(Warp& warp, Path path, uint64_t last_step) {
  Cluster& cluster = *warp.cluster;
  const Op* ops = cluster.program.ops.data();
  uint64_t* executions = cluster.statistics.executions.data();
  const bool alone = warp.paths.empty();
  const Mask lanes = path.lanes;
  const int lane_count = std::popcount(lanes);

  for (uint32_t pc = path.pc;;) {
    const Op& op = ops[pc];
    Mask active = lanes;
    if (op.guard != kZero) active &= true_lanes(warp.rows[op.guard]) ^ (op.guard_negated ? kAllLanes : 0);
    if (op.flow >= Flow::JoinMembers && active != 0) {
      Mask early = active & ~complete_lanes(warp, op, active);
      if (early != 0) {
        check_membership(warp, op, early);
        add_path(warp, pc, early, State::Joining);
        add_path(warp, pc + 1, lanes & ~active);
        if (early != active) run_path(warp, {pc, active & ~early}, last_step);
        return;
      }
    }
    ++warp.steps;
    if (!warp.undefined.empty() && op.counted) cluster.detector->follow_undefined(warp, op, lanes, active);
    if (op.counted && active != 0) {
      ++executions[pc];
      cluster.statistics.thread_instructions += active == lanes ? lane_count : std::popcount(active);
    }
    ++pc;

    if (active != 0 && op.flow == Flow::Branch) {
      if (active != lanes || warp.steps >= last_step) {
        add_path(warp, pc, lanes & ~active);
        return add_path(warp, op.target, active);
      }
      pc = op.target;
    } else if (active != 0 && op.flow == Flow::Exit) {
      add_path(warp, pc, lanes & ~active);
      return exit_lanes(warp, active);
    } else if (active != 0) {
      if (op.watched && cluster.detector) cluster.detector->watch_registers(warp, op, active);
      op.run(warp, op, active);
      if (warp.signal != Warp::Signal::None) {
        Warp::Signal signal = std::exchange(warp.signal, Warp::Signal::None);
        // Replicas leave a barrier after the warps that they copy, even if they were the last to arrive.
        const bool goes_on = signal == Warp::Signal::Blocked && !cluster.grid.options.replicated_loads;
        return add_path(warp, signal == Warp::Signal::Retry ? pc - 1 : pc, lanes,
                        goes_on ? State::Ready : State::Resting);
      }
    }
    if (!alone && (ops[pc].starts_block || ops[pc].flow >= Flow::JoinMembers)) return add_path(warp, pc, lanes);
  }
}

/// Runs a collective operation for lanes that wait at different instructions of one kind, if they are all there.
bool join_across_instructions(Warp& warp, const Path& first) {
  Cluster& cluster = *warp.cluster;
  const Op& model = cluster.program.ops[first.pc];
  if (first.state != State::Joining || model.flow == Flow::Aligned) return false;

  std::vector<Path> members;
  Mask present = 0;
  for (const Path& path : warp.paths) {
    const Op& op = cluster.program.ops[path.pc];
    if (path.state != State::Joining || op.run != model.run || op.mode != model.mode || op.type != model.type) continue;
    for (Reg i = 2; i < op.r.size(); ++i) write_lanes(warp.rows[kStaging + i], warp.rows[op.r[i]], path.lanes);
    members.push_back(path);
    present |= path.lanes;
  }
  const Op& staged = cluster.program.ops[model.target];
  Mask ready = complete_lanes(warp, staged, present);
  if (ready == 0) return false;

  staged.run(warp, staged, ready);
  warp.signal = Warp::Signal::None;
  for (Path& path : warp.paths) path.lanes &= ~ready;
  std::erase_if(warp.paths, [](const Path& path) { return path.lanes == 0; });
  for (const Path& path : members) {
    const Op& op = cluster.program.ops[path.pc];
    for (Reg i = 0; i < 2; ++i) write_lanes(warp.rows[op.r[i]], warp.rows[kStaging + i], path.lanes & ready);
    add_path(warp, path.pc + 1, path.lanes & ready);
  }
  ++warp.steps;
  return true;
}

bool join_across_instructions(Warp& warp) {
  if (warp.paths.size() < 2) return false;
  for (size_t i = 0; i < warp.paths.size(); ++i) {
    if (join_across_instructions(warp, Path(warp.paths[i]))) return true;
  }
  return false;
}

[[noreturn]] void refuse_more_steps(const Warp& warp) {
  const Cluster& cluster = *warp.cluster;
  Site site = site_of(cluster.program, cluster.program.ops[warp.paths.front().pc]);
  const Dim3& block = warp.block->index;
  fail<Undecided>(
      "block ({}, {}, {}) of '{}' reached the step limit of {} warp instructions at {}:{}{}; it may loop forever",
      block[0], block[1], block[2], cluster.grid.launch.kernel, cluster.grid.options.step_limit,
      cluster.program.module->origin, site.ptx_line,
      site.line > 0 ? fmt::format(" ({}:{})", site.file, site.line) : "");
}

}  // namespace

bool run_warp(Warp& warp) {
  if (warp.live == 0 || warp.blocked_at) return false;
  Cluster& cluster = *warp.cluster;
  const std::vector<Op>& ops = cluster.program.ops;
  const uint64_t first_step = warp.steps;
  const uint64_t last_step =
      first_step + (cluster.grid.options.replicated_loads ? kStepsPerReplicatedTurn : kStepsPerTurn);
  while (!warp.blocked_at && warp.steps < last_step) {
    auto next = warp.paths.end();
    for (auto path = warp.paths.begin(); path != warp.paths.end(); ++path) {
      if (path->state == State::Ready && (next == warp.paths.end() || ops[path->pc].rank < ops[next->pc].rank)) {
        next = path;
      }
    }
    if (next != warp.paths.end()) {
      Path path = *next;
      warp.paths.erase(next);
      run_path(warp, path, last_step);
    } else if (!join_across_instructions(warp)) {
      break;
    }
  }
  for (Path& path : warp.paths) {
    if (path.state == State::Resting) path.state = State::Ready;
  }
  uint64_t steps = warp.steps - first_step;
  if (steps >= kStepsPerTurn) cluster.progressed = true;
  warp.block->steps += steps;
  if (warp.block->steps > cluster.grid.options.step_limit && warp.live != 0) refuse_more_steps(warp);
  return steps > 0;
}

void rest(Warp& warp, const Op& op, Mask lanes) {
  warp.signal = Warp::Signal::Rest;
  warp.polling_at = &op;
  warp.polling_lane = first_lane(lanes);
  warp.cluster->polled = true;
}

void note_poll(Warp& warp, const Op& op, Mask lanes, uint64_t signature, bool global) {
  if (std::exchange(warp.poll_signatures[op.poll_slot], signature) != signature) {
    warp.cluster->progressed = true;
    return;
  }
  rest(warp, op, lanes);
  warp.cluster->polled_global |= global;
}

}  // namespace warpsmith::sim
