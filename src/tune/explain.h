#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "verify/judge/graph_facts.h"

namespace warpsmith {

struct ExplainedRegion {
  std::string summary;  // what it computes
  std::vector<std::string> reads;
  std::vector<std::string> writes;
  std::vector<std::string> refusals;  // why it shares no kernel with each region that it reads from
  std::string plan;                   // the cost model's first pick
  int plans = 0;
  double estimate = 0;  // the cost model's microseconds
  Work work;
};

struct Explanation {
  std::vector<ExplainedRegion> regions;
  Work work;             // of the whole graph
  std::string schedule;  // in text form  // the cost model's first picks
};

/// What the compiler would make of `graph` with nothing timed. It compiles and allocates nothing.
Explanation explain(const Graph& graph, const Target& target);

}  // namespace warpsmith
