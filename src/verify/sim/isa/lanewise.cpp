#include "verify/sim/isa/lanewise.h"

#include <cfenv>

namespace warpsmith::sim {

void blend_lanes(Row& to, const Row& from, Mask lanes) {
  Row blended;
  for (int lane = 0; lane < kLanes; ++lane) {
    uint32_t chosen = predicate_of((lanes & kLaneBits[lane]) != 0);
    blended[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
  to = blended;
}

void run_scalar(Warp& warp, const Op& op, Mask lanes) {
  HostRounding rounding(op.rounding);
  for (int lane : LanesOf{lanes}) {
    uint64_t result = op.scalar(op, {warp.read64(op.r[1], lane), warp.read64(op.r[2], lane), warp.read64(op.r[3], lane),
                                     warp.read64(op.r[4], lane)});
    warp.rows[op.r[0]][lane] = static_cast<uint32_t>(result);
    if (op.wide_result) warp.rows[op.r[0] + 1][lane] = static_cast<uint32_t>(result >> 32);
  }
}

void copy_row(Warp& warp, const Op& op, Mask lanes) { write_lanes(warp.rows[op.r[0]], warp.rows[op.r[1]], lanes); }

void copy_two_rows(Warp& warp, const Op& op, Mask lanes) {
  write_lanes(warp.rows[op.r[0]], warp.rows[op.r[1]], lanes);
  write_lanes(warp.rows[op.r[0] + 1], warp.rows[op.r[1] + 1], lanes);
}

void do_nothing(Warp&, const Op&, Mask) {}

HostRounding::HostRounding(Rounding rounding) : changed_(rounding != Rounding::Nearest) {
  if (changed_)
    std::fesetround(rounding == Rounding::Zero ? FE_TOWARDZERO : rounding == Rounding::Up ? FE_UPWARD : FE_DOWNWARD);
}

HostRounding::~HostRounding() {
  if (changed_) std::fesetround(FE_TONEAREST);
}

}  // namespace warpsmith::sim
