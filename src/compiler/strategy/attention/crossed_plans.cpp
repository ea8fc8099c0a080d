#include "compiler/strategy/attention/crossed_plans.h"

#include "compiler/fuse/crossing.h"
#include "compiler/strategy/in_turn.h"

namespace warpsmith::strategy {
namespace {

constexpr size_t kUncrossedRanks = 2;  // the places of two plans that are paired add up to less

}  // namespace

Plans crossed_plans(const Region& region, const Context& context) {
  Plans plans;
  offer_gemm_chains(region, context, plans);
  const auto [host, guest] = uncrossed(region);
  const Plans firsts = plans_for(host, context.target);
  const Plans seconds = plans_for(guest, context.target);
  for (size_t a = 0; a < firsts.size(); ++a) {
    for (size_t b = 0; b < seconds.size() && a + b < kUncrossedRanks; ++b)
      plans.push_back(in_turn(firsts[a], seconds[b], region));
  }
  rank(plans);
  return plans;
}

// The cost model leaves out the waits for atomics and for other warpgroups' weights, so one pass gets no bonus.
bool pays_to_cross(const Region& region, const Context& context) {
  return crossed_plans(region, context)[0].strategy != kInTurn;
}

}  // namespace warpsmith::strategy
