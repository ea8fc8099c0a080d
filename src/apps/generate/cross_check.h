#pragma once

#include "compiler/strategy/plan.h"
#include "runtime/device/device.h"
#include "runtime/device/random_fill.h"

namespace warpsmith::decode {

/// Compares a region's plans with its plain one, on random inputs. The judge can't take a region that writes only part
/// of a buffer, as one that adds to a cache does.
class CrossCheck {
 public:
  /// Runs the plain plan. It refers to both arguments.
  CrossCheck(const Region& region, Device& device);

  /// Whether each element is within what rounding to bf16 on the way explains.
  bool passes(const Plan& plan) const;

 private:
  void draw_inputs(Pattern pattern);
  std::vector<std::vector<double>> results(const Plan& plan) const;

  const Region& region_;
  Device& device_;
  std::vector<Memory> inputs_;
  std::vector<std::vector<double>> expected_;
};

}  // namespace warpsmith::decode
