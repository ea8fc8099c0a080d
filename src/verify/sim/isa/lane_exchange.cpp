// Shuffles, votes and reductions among the lanes of a warp. They do not order their own accesses.
#include <algorithm>

#include "verify/sim/hazard/detector.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/machine/findings.h"

namespace warpsmith::sim {
namespace {

Mask members_of(const Warp& warp, const Op& op, Mask lanes, int lane) { return warp.rows[op.r[5]][lane] & lanes; }

void emit_for_members(Translator& t, size_t mask_operand, Handler handler) {
  t.require({"sync"});
  t.op.flow = Flow::JoinMembers;
  t.op.r[5] = t.source(mask_operand, Type::B32);
  t.emit(handler);
}

void share_acquired(Warp& warp, const Op& op, Mask lanes) {
  Detector* detector = warp.detector();
  for (Mask rest = detector ? lanes : 0, members = 0; rest != 0; rest &= ~members) {
    members = members_of(warp, op, rest, first_lane(rest));
    detector->share_acquired(warp, members);
  }
}

void write_pair(Warp& warp, const Op& op, Mask lanes, const Row& value, const Row& predicate) {
  write_lanes(warp.rows[op.r[0]], value, lanes);
  write_lanes(warp.rows[op.r[1]], predicate, lanes);
}

/// `absent` are the lanes whose source takes no part.
void shuffle_undefined(Warp& warp, const Op& op, Mask lanes, const Row& sources, Mask absent) {
  if (absent != 0) {
    int lane = first_lane(absent);
    warp.cluster->detector->note_undefined(
        warp, op,
        {.kind = Finding::Kind::Uninitialised,
         .message = "a shuffle reads a lane that takes no part in it, and the undefined value is used",
         .accesses = {access_of(warp, lane, op, fmt::format("reads lane {}", sources[lane]))},
         .advice = "launch whole warps and keep their lanes in the shuffle, or leave that value out"});
  }
  for (int lane : LanesOf{lanes}) {
    if (warp.undefined[op.r[2]] & lane_bit(static_cast<int>(sources[lane]))) absent |= lane_bit(lane);
  }
  absent |= warp.undefined[op.r[3]] & lanes;
  warp.undefined[op.r[0]] = (warp.undefined[op.r[0]] & ~lanes) | absent;
  warp.undefined[op.r[1]] &= ~lanes;
}

void run_shuffle(Warp& warp, const Op& op, Mask lanes) {
  share_acquired(warp, op, lanes);
  Row value;
  Row in_range;
  Row from;
  for (int lane = 0; lane < kLanes; ++lane) {
    int distance = static_cast<int>(warp.rows[op.r[3]][lane] & 31);
    uint32_t bounds = warp.rows[op.r[4]][lane];
    int segment = static_cast<int>(bounds >> 8 & 31);
    int limit = (lane & segment) | (static_cast<int>(bounds) & 31 & ~segment);
    int sources[] = {lane - distance, lane + distance, lane ^ distance, (lane & segment) | (distance & ~segment)};
    int source = sources[op.mode];
    bool valid = op.mode == 0 ? source >= limit : source <= limit;
    from[lane] = valid ? source : lane;
    value[lane] = warp.rows[op.r[2]][from[lane]];
    in_range[lane] = predicate_of(valid);
  }
  if (warp.cluster->detector) {
    Mask absent = 0;
    for (int lane = 0; lane < kLanes; ++lane) absent |= (~members_of(warp, op, lanes, lane) >> from[lane] & 1) << lane;
    absent &= lanes;
    // A NaN, so that it shows in the values even where it is not followed.
    for (int lane : LanesOf{absent}) value[lane] = ~0U;
    if (absent != 0 || !warp.undefined.empty()) shuffle_undefined(warp, op, lanes, from, absent);
  }
  write_pair(warp, op, lanes, value, in_range);
}

void translate_shuffle(Translator& t) {
  t.op.mode = t.require({"up", "down", "bfly", "idx"});
  t.result_pair(t.type({Type::B32}));
  for (int i = 1; i <= 3; ++i) t.op.r[i + 1] = t.source(i, Type::B32);
  emit_for_members(t, 4, run_shuffle);
}

void run_vote(Warp& warp, const Op& op, Mask lanes) {
  share_acquired(warp, op, lanes);
  Mask votes = true_lanes(warp.rows[op.r[2]]);
  for (int lane : LanesOf{lanes}) {
    Mask members = members_of(warp, op, lanes, lane);
    Mask yes = votes & members;
    uint32_t answers[] = {predicate_of(yes == members), predicate_of(yes != 0),
                          predicate_of(yes == members || yes == 0), yes};
    warp.rows[op.r[0]][lane] = answers[op.mode];
  }
}

void translate_vote(Translator& t) {
  t.op.mode = t.require({"all", "any", "uni", "ballot"});
  t.result_pair(t.type({t.op.mode == 3 ? Type::B32 : Type::Pred}));
  t.op.r[2] = t.source(1, Type::Pred);
  emit_for_members(t, 2, run_vote);
}

void run_match(Warp& warp, const Op& op, Mask lanes) {
  const Row& low = warp.rows[op.r[2]];
  const Row& high = warp.rows[op.r[3]];
  Row matching = {};
  Row all = {};
  for (int lane : LanesOf{lanes}) {
    Mask members = members_of(warp, op, lanes, lane);
    for (int other : LanesOf{members}) {
      if (low[other] == low[lane] && high[other] == high[lane]) matching[lane] |= lane_bit(other);
    }
    all[lane] = predicate_of(matching[lane] == members);
    if (op.mode == 1) matching[lane] &= all[lane];
  }
  write_pair(warp, op, lanes, matching, all);
}

void translate_match(Translator& t) {
  t.op.mode = t.require({"any", "all"});
  t.op.type = t.type({Type::B32, Type::B64});
  t.result_pair(Type::B32);
  t.op.r[2] = t.source(1, t.op.type);
  if (t.op.type == Type::B64) t.op.r[3] = t.op.r[2] + 1;
  emit_for_members(t, 2, run_match);
}

void run_redux(Warp& warp, const Op& op, Mask lanes) {
  Row result = {};
  Mask last_members = 0;
  int64_t total = 0;
  for (int lane : LanesOf{lanes}) {
    Mask members = members_of(warp, op, lanes, lane);
    for (int other : LanesOf{members == last_members ? 0 : members}) {
      int64_t value = extend(warp.rows[op.r[2]][other], op.type);
      int64_t combined[] = {total + value, std::min(total, value), std::max(total, value),
                            total & value, total | value,          total ^ value};
      total = other == first_lane(members) ? value : combined[op.mode];
    }
    last_members = members;
    result[lane] = static_cast<uint32_t>(total);
  }
  write_lanes(warp.rows[op.r[0]], result, lanes);
}

void translate_redux(Translator& t) {
  t.op.mode = t.require({"add", "min", "max", "and", "or", "xor"});
  t.op.type = t.type({Type::U32, Type::S32, Type::B32});
  t.result_pair(t.op.type);
  t.op.r[2] = t.source(1, t.op.type);
  emit_for_members(t, 2, run_redux);
}

void translate_elect(Translator& t) {
  t.result_pair(Type::B32);
  emit_for_members(t, 1, [](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) {
      int leader = first_lane(members_of(warp, op, lanes, lane));
      warp.rows[op.r[0]][lane] = leader;
      warp.rows[op.r[1]][lane] = predicate_of(lane == leader);
    }
  });
}

void translate_activemask(Translator& t) {
  t.bind(t.type({Type::B32}), {});
  t.emit(+[](Warp& warp, const Op& op, Mask lanes) {
    for (int lane : LanesOf{lanes}) warp.rows[op.r[0]][lane] = lanes;
  });
}

}  // namespace

InstructionTable lane_exchange_instructions() {
  return {
      {"shfl", translate_shuffle}, {"vote", translate_vote},   {"match", translate_match},
      {"redux", translate_redux},  {"elect", translate_elect}, {"activemask", translate_activemask},
  };
}

}  // namespace warpsmith::sim
