#pragma once

#include "compiler/pipeline.h"
#include "tune/tune.h"

namespace warpsmith {

/// The work on several graphs of one model that can be done side by side: they are planned, raced and compiled as if
/// they were one graph. Nothing is verified, so these programs are only for timing; `tune` then finds its work done.
class Draft {
 public:
  /// A graph that the model runs several times comes as many times.
  Draft(const std::vector<Graph>& graphs, std::shared_ptr<Device> device, const TuneOptions& options);

  /// Of all the regions.
  const Planning& planning() const { return planning_; }
  Tuned load(size_t graph) const;

 private:
  std::shared_ptr<Device> device_;
  Planning planning_;
  std::vector<Compiled> compiled_;
};

}  // namespace warpsmith
