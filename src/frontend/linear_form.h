// What a loop's step does to one carried value, where that is linear:
//
//   next[k, v] = decay[k] * state[k, v] + the sum over writes of key[k] * value[v]
//
// The step sees the state only through reads, each a sum over k of query[k] times the state or the next one. A write's
// value may have multiples of reads in it, as the delta rule's has. The state's other axes are a batch.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frontend/tensor.h"
#include "ir/loop.h"

namespace warpsmith::aten {

/// Its nodes are of `step`. Each has the state's axes, with a size of 1 along those that it does not depend on.
struct LinearForm {
  struct Read {
    NodeId query;
    bool of_next;
    NodeId result;  // an input of `step` that stands for it
  };
  struct Write {
    NodeId key;
    NodeId value;                   // without its reads
    std::map<int, NodeId> weights;  // of the reads in it, by their places
    NodeId scale = -1;              // a factor of `value`, if it has one that is the same for all values
  };

  Graph step;  // the body, with more nodes
  Axes keys;
  Axes values;
  NodeId decay = -1;
  std::vector<Read> reads;
  std::vector<Write> writes;
  std::map<NodeId, NodeId> sums;  // the body's sums over the state, and each again as made from the reads' results
  bool tf32 = true;               // whether they all allow it
};

/// Nothing unless the carried value at the place `state` has the form, and its factors do not depend on it.
std::optional<LinearForm> linear_form(const Loop& loop, int state);

}  // namespace warpsmith::aten
