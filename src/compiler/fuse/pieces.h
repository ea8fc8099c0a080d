// An output that is put together from pieces, by concatenation or by assignments to slices, needs no copy if the
// kernels that make the pieces store them in their places.
#pragma once

#include <optional>
#include <vector>

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// A graph in which each piece of such an output is an output of its own.
class SplitOutputs {
 public:
  /// `whole` is normalized.
  explicit SplitOutputs(Graph whole);

  const Graph& graph() const { return graph_; }
  /// Nothing may be read from a piece, since other kernels write the tensor that it lies in.
  std::vector<bool> are_pieces() const;
  /// Makes a fusion of `graph()` one of the original.
  void join(Fusion& fusion) const;

 private:
  struct Place {
    int output = -1;              // of the original
    std::optional<Index> offset;  // if it is a piece of that
  };

  Graph graph_;
  std::vector<SizedTensor> wholes_;
  std::vector<Place> places_;  // for each output of `graph_`
};

}  // namespace warpsmith
