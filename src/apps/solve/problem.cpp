#include "apps/solve/problem.h"

#include <algorithm>
#include <cmath>

#include "apps/solve/manifolds.h"
#include "ir/support/error.h"

namespace warpsmith::solve {
namespace {

void validate_set(const Variables& set, DType dtype) {
  const int width = storage_of(set.manifold);
  if (width == 0 || freedom_of(set.manifold) > kMostFreedom)
    fail("{} have {} degrees of freedom, and may have 1 to {}", set.name, freedom_of(set.manifold), kMostFreedom);
  if (set.count() < 1 || set.count() > kMostVariables)
    fail("there are {} of {}, and there may be 1 to {}", set.count(), set.name, kMostVariables);
  if (std::ssize(set.values) != set.count() * width) fail("each of {} must have {} numbers", set.name, width);
  const auto bad = std::ranges::find_if(set.values, [&](double x) { return !(std::abs(x) <= largest_finite(dtype)); });
  if (bad != set.values.end()) fail("variable {} of {} is not finite", (bad - set.values.begin()) / width, set.name);
  if (const auto fault = fault_in(set.manifold, set.values))
    fail("variable {} of {} has {}", fault->first, set.name, fault->second);
}

void validate_kind(const Factors& kind, const std::vector<Variables>& sets) {
  if (kind.slots.empty() || kind.slots.size() > kMostSlots)
    fail("{} join {} variables, and may join 1 to {}", kind.name, kind.slots.size(), kMostSlots);
  if (kind.count() < 1 || kind.count() > kMostFactors)
    fail("there are {} of {}, and there may be 1 to {}", kind.count(), kind.name, kMostFactors);
  const Graph& residual = kind.residual;
  ensure(residual.inputs().size() == kind.slots.size() + 1 + kind.constants.size() && residual.outputs().size() == 1 &&
             std::ssize(kind.data) == kind.count() * kind.data_width(),
         "a residual takes its variables, data and constants, and gives one tensor");
  if (const int64_t rows = product(residual.extents(residual.outputs()[0].node)); rows < 1 || rows > kMostResiduals)
    fail("the residual of {} has {} elements, and may have 1 to {}", kind.name, rows, kMostResiduals);
  if (!(kind.loss.scale > 0) || std::isinf(kind.loss.scale))
    fail("the loss of {} needs a positive scale, not {}", kind.name, kind.loss.scale);
  for (const Factors::Slot& slot : kind.slots) {
    const Variables& set = sets.at(slot.set);
    if (std::ssize(slot.indices) != kind.count())
      fail("{} have {} indices for one argument and {} for another", kind.name, kind.count(), slot.indices.size());
    const auto bad = std::ranges::find_if(slot.indices, [&](int64_t n) { return n < 0 || n >= set.count(); });
    if (bad != slot.indices.end()) {
      fail("factor {} of {} joins variable {} of {}, of which there are {}", bad - slot.indices.begin(), kind.name,
           *bad, set.name, set.count());
    }
  }
}

}  // namespace

void validate(const Problem& problem) {
  if (problem.dtype != DType::F32 && problem.dtype != DType::F64) fail("a solver works in float32 or float64");
  if (problem.factors.empty()) fail("there are no factors");
  for (const Variables& set : problem.variables) validate_set(set, problem.dtype);
  for (const Factors& kind : problem.factors) validate_kind(kind, problem.variables);
}

}  // namespace warpsmith::solve
