#pragma once

#include <string>
#include <vector>

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// A graph cut into regions.
struct Fusion {
  struct Part {
    Region region;
    std::vector<int> tensors;           // the number here of each of the region's tensors
    std::vector<std::string> refusals;  // why it shares no kernel with the regions that it reads from
  };

  std::vector<SizedTensor> tensors;  // the graph's inputs, its outputs, and then what passes between regions
  int inputs = 0;
  int outputs = 0;
  std::vector<Part> parts;  // in an order in which they can run
};

/// Says whether to keep a region in which a GEMM is computed inside another reduction, as attention's scores are. Where
/// it is one GEMM and one reduction, `apart` has those two.
using AcceptNested = std::function<bool(const Region& nested, const std::vector<Region>& apart)>;

/// The regions hold for every value of the graph's sizes. Choices are made for their usual values.
Fusion fuse(const Graph& graph, const AcceptNested& accept = {});

}  // namespace warpsmith
