// Follows undefined values through registers, local and shared memory. Making one is no fault, as right code often
// drops it: the finding comes when it steers a branch or reaches global memory.

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

/// Calls `use` with what is known of each Op that the instruction of `op` has become, from `op` on.
template <class Use>
void for_each_part(const Program& program, const Op& op, Use use) {
  size_t at = program.index_of(op);
  const ptx::Instruction* instruction = program.info[at].instruction;
  do {
    use(program.info[at++]);
  } while (at < program.ops.size() && program.info[at].instruction == instruction && !program.ops[at].counted);
}

Mask lanes_holding(const Row& row, uint32_t value) {
  Mask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= row[lane] == value ? lane_bit(lane) : 0;
  return lanes;
}

}  // namespace

void Detector::note_undefined(Warp& warp, const Op& op, Finding cause) {
  undefined_cause_ = std::move(cause);
  undefined_at_ = &op;
  if (warp.undefined.empty()) warp.undefined.resize(cluster_.program.rows);
}

void Detector::undefine_results(Warp& warp, const Op& op, Mask lanes) {
  if (warp.undefined.empty()) warp.undefined.resize(cluster_.program.rows);
  if (op.flow != Flow::Next) lanes = kAllLanes;
  for_each_part(cluster_.program, op, [&](const OpInfo& part) {
    for (Reg row : part.writes) warp.undefined[row] |= lanes;
  });
}

void Detector::write_local(const Place& place, uint64_t bytes, bool undefined) {
  undefined_locals_.erase(undefined_locals_.lower_bound(place.host), undefined_locals_.lower_bound(place.host + bytes));
  for (uint64_t byte = 0; undefined && byte < bytes; ++byte) undefined_locals_.insert(place.host + byte);
}

void Detector::read_locals(Warp& warp, const Op& op, Mask lanes, const Places& places, uint32_t bytes) {
  for (int lane : LanesOf{lanes}) {
    const std::byte* start = places[lane].host;
    if (undefined_locals_.lower_bound(start) != undefined_locals_.lower_bound(start + bytes))
      undefine_results(warp, op, lane_bit(lane));
  }
}

void Detector::report_undefined(Warp& warp, const Op& op, Mask lanes) {
  if (cluster_.grid.findings.repeats(undefined_cause_.kind, undefined_at_, op)) return;
  Finding finding = undefined_cause_;
  finding.accesses.push_back(access_of(warp, first_lane(lanes), op, "uses what comes of it"));
  cluster_.grid.findings.add(undefined_at_, op, std::move(finding));
}

void Detector::follow_undefined(Warp& warp, const Op& op, Mask lanes, Mask active) {
  const std::vector<Mask>& undefined = warp.undefined;
  const std::string& family = cluster_.program.info_of(op).family;
  const Mask unsure = op.guard == kZero ? 0 : undefined[op.guard] & lanes;
  const auto of_value = [&](Reg row, bool wide) { return undefined[row] | (wide ? undefined[row + 1] : 0); };
  Mask operands = 0;
  bool has_results = false;
  for_each_part(cluster_.program, op, [&](const OpInfo& part) {
    for (Reg row : part.reads) operands |= undefined[row];
    has_results |= !part.writes.empty();
  });
  for (const Address& address : op.address) operands |= of_value(address.base, address.wide);

  if (family == "selp") {
    const Mask first = true_lanes(warp.rows[op.r[3]]);
    operands =
        (first & of_value(op.r[1], op.wide_result)) | (~first & of_value(op.r[2], op.wide_result)) | undefined[op.r[3]];
  } else if ((family == "and" || family == "or") && !op.wide_result) {
    for (Reg row : {op.r[1], op.r[2]})
      operands &= ~(lanes_holding(warp.rows[row], family == "and" ? 0 : ~0U) & ~undefined[row]);
  }
  operands &= active;
  warp.undefined_operands = operands | unsure;
  // What another replica has loaded is merely unused, and may well take another branch.
  const bool votes_in_block = has_results && (family == "bar" || family == "barrier");
  const Mask steering = votes_in_block ? operands : has_results ? 0 : unsure;
  if (steering != 0 && undefined_cause_.kind != Finding::Kind::Race) report_undefined(warp, op, steering);
  if (family == "shfl") return;
  if (op.flow >= Flow::JoinMembers && operands != 0) operands = active;
  for_each_part(cluster_.program, op, [&](const OpInfo& part) {
    for (Reg row : part.writes) warp.undefined[row] = (warp.undefined[row] & ~active) | operands | unsure;
  });
}

}  // namespace warpsmith::sim
