#pragma once

#include <string>
#include <vector>

#include "compiler/fuse/region.h"
#include "compiler/schedule/schedule.h"
#include "compiler/strategy/parameters.h"
#include "ir/support/target.h"

namespace warpsmith {

/// The kind of a plan's main kernel. The file that builds such kernels defines it.
struct Strategy {
  std::string_view name;   // in keys
  std::string_view words;  // for people, ahead of the parameters'

  bool operator==(const Strategy& other) const { return name == other.name; }
};

/// One way to compute a region: launches in order, and the scratch tensors between them.
struct Plan {
  struct Step {
    schedule::Kernel kernel;
    std::vector<int> tensors;  // for each parameter; the plan's scratch is numbered after the region's tensors
  };

  Strategy strategy;
  Parameters parameters;
  std::string subject;  // what it computes, for people
  std::vector<Step> steps;
  std::vector<SizedTensor> scratch;
  double estimate = 0;  // the cost model's microseconds

  /// Tells a region's plans apart, and stays the same when their words change.
  std::string key() const { return std::string(strategy.name) + " " + parameters.key(); }
  /// These two are only for showing.
  std::string method() const { return std::string(strategy.words) + parameters.text(); }
  std::string description() const { return subject + "; " + method(); }
};

/// Every legal plan that the strategies offer, the lowest estimate first. There is always at least one.
std::vector<Plan> plans_for(const Region& region, const Target& target);

/// Whether a region that has a GEMM inside another reduction has a plan on the tensor cores, and one that is not
/// clearly slower than the regions `apart`, if any are given.
bool pays_to_nest(const Region& region, const std::vector<Region>& apart, const Target& target);

/// Whether a region with a crossed sum has a plan of one pass whose estimate beats those of two.
bool pays_to_cross(const Region& region, const Target& target);

/// Whether a GEMM with totals should race plans that make them in its epilogue.
bool suits_tile_totals(const Region& region, const Target& target);

/// The plan that is legal for every region: one thread computes one row.
Plan plain_plan(const Region& region, const Target& target);

}  // namespace warpsmith
