// wgmma owns its accumulators and its A registers from its start until a wait, and needs a fence after other writes.
// Compilers copy such registers freely in PTX and ptxas removes the copies, so a move passes ownership on.
#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {

using Role = OpInfo::Role;

void watch_wgmma_registers(Program& program) {
  std::vector<std::vector<Reg>> linked(program.rows);
  std::vector<Reg> open;
  for (const OpInfo& info : program.info) {
    if (info.role == Role::Wgmma) {
      open.insert(open.end(), info.reads.begin(), info.reads.end());
      open.insert(open.end(), info.writes.begin(), info.writes.end());
    } else if (info.role == Role::Move) {
      for (Reg from : info.reads) {
        for (Reg to : info.writes) {
          linked[from].push_back(to);
          linked[to].push_back(from);
        }
      }
    }
  }
  std::vector<bool> watched(program.rows);
  while (!open.empty()) {
    Reg row = open.back();
    open.pop_back();
    if (watched[row]) continue;
    watched[row] = true;
    open.insert(open.end(), linked[row].begin(), linked[row].end());
  }
  auto any_watched = [&](const std::vector<Reg>& rows) {
    return std::any_of(rows.begin(), rows.end(), [&](Reg row) { return watched[row]; });
  };
  for (size_t i = 0; i < program.ops.size(); ++i) {
    program.ops[i].watched = any_watched(program.info[i].reads) || any_watched(program.info[i].writes);
  }
}

void Detector::watch_registers(Warp& warp, const Op& op, Mask lanes) {
  WarpState& state = warps_[warp.id];
  const OpInfo& info = cluster_.program.info_of(op);
  auto in_flight = [&](const RowState& row) { return row.group > state.wgmmas_done; };
  auto report = [&](const Op* earlier, bool lacks_fence) {
    report_registers(warp, op, first_lane(lanes), earlier, lacks_fence);
  };

  RowState result{.writer = info.role == Role::Move ? nullptr : &op, .written_after = state.register_fences};
  for (Reg source : info.reads) {
    const RowState& row = state.rows[source];
    bool unfinished = in_flight(row) && row.accumulates;
    if (info.role != Role::Move && unfinished) report(row.wgmma, false);
    if (info.role == Role::Move && unfinished) result = row;
  }
  if (info.role != Role::Wgmma) {
    for (Reg target : info.writes) {
      RowState& row = state.rows[target];
      bool renames = info.role == Role::Move && row.accumulates && !info.reads.empty();
      if (in_flight(row) && !renames) report(row.wgmma, false);
      row = result;
      if (info.role == Role::Move && info.reads.size() == 1 && !in_flight(row)) {
        row.writer = state.rows[info.reads[0]].writer;
        row.written_after = state.rows[info.reads[0]].written_after;
      }
    }
    return;
  }

  if (state.register_fences == 0) report(nullptr, true);
  for (const auto* rows : {&info.reads, &info.writes}) {
    for (Reg operand : *rows) {
      RowState& row = state.rows[operand];
      if (row.writer && row.written_after == state.register_fences && state.register_fences > 0)
        report(row.writer, true);
      row = {.group = warp.wgmmas.open, .wgmma = &op, .accumulates = rows == &info.writes};
    }
  }
}

void Detector::report_registers(Warp& warp, const Op& op, int lane, const Op* earlier, bool lacks_fence) {
  Findings& findings = cluster_.grid.findings;
  if (findings.repeats(Finding::Kind::AsyncHazard, earlier, op)) return;
  Finding finding{.kind = Finding::Kind::AsyncHazard};
  finding.message = lacks_fence ? "wgmma uses registers that no wgmma.fence has ordered"
                                : "a register is used while wgmma may still own it";
  finding.advice = lacks_fence ? "put wgmma.fence after the last write of its registers"
                               : "put wgmma.commit_group and a wgmma.wait_group that covers it between them";
  if (earlier) finding.accesses.push_back(access_of(warp, lane, *earlier, lacks_fence ? "writes one" : "starts wgmma"));
  finding.accesses.push_back(access_of(warp, lane, op, lacks_fence ? "starts wgmma" : "uses the register"));
  findings.add(earlier, op, std::move(finding));
}

}  // namespace warpsmith::sim
