#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/fuse/region.h"
#include "ir/graph.h"
#include "ir/support/target.h"

namespace warpsmith {

/// A graph cut into regions.
struct Fusion {
  struct Part {
    Region region;
    /// The number here of each of the region's tensors. An updated input is written under its own number, so a region
    /// that also reads it has that twice; its output is in no region.
    std::vector<int> tensors;
    std::vector<std::string> refusals;  // why it shares no kernel with the regions that it reads from
  };

  /// A tensor that lies in another, as a schedule's slices do.
  struct Slice {
    int whole = -1;
    int64_t offset = 0;
    Extents steps;
  };

  /// The parts from `first` to just before `end` repeat, as a schedule's loops say of launches.
  struct Loop {
    /// Only launches use the plans of the parts. loops_in_kernels.h has the others.
    enum class Form : uint8_t { Launches, RareBranch, InRegisters, InClusters };

    size_t first = 0;
    size_t end = 0;
    int64_t count = 1;
    int64_t usual_count = 1;
    int condition = -1;  // a tensor, if it has one
    Form form = Form::Launches;

    bool has(size_t part) const { return part >= first && part < end; }
  };

  std::vector<SizedTensor> tensors;  // the graph's inputs, its outputs, and then what passes between regions
  int inputs = 0;
  int outputs = 0;
  std::vector<Part> parts;  // in an order in which they can run
  std::map<int, Slice> slices;
  std::vector<Loop> loops;

  /// How often a part's plan is expected to run.
  int64_t runs_of(size_t part) const;
};

/// Says whether to keep a region in which a GEMM is computed inside another reduction, as attention's scores are. Where
/// it is one GEMM and one reduction, `apart` has those two.
using AcceptNested = std::function<bool(const Region& nested, const std::vector<Region>& apart)>;

/// The regions hold for every value of the graph's sizes. Choices are made for their usual values. The graph
/// has no loops; loops.h takes those apart.
Fusion fuse(const Graph& graph, const AcceptNested& accept = {});

/// Starts the long, odd rows of a GEMM's operand on whole lines, where the operand only passes between regions, so
/// that TMA can read it in place.
void pad_operands(Fusion& fusion, const Target& target);

/// Gives one launch to several maps of one length that need nothing from each other, and take no longer than a launch
/// does. An optimizer's step has hundreds.
void join_small_maps(Fusion& fusion);

/// Runs a region as soon as it can if that helps to free more than it stores. A backward pass then makes each weight's
/// gradient while its operand is at hand, and does not keep every layer's until the end.
void shorten_lives(Fusion& fusion);

}  // namespace warpsmith
