#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frontend/tensor.h"

namespace warpsmith::aten {

/// The factors of a LinearForm, each as [chunks, batch..., steps of a chunk, keys or values or 1]. A size of the batch
/// may be 1. A chunk's length is a power of two.
struct ChunkedFactors {
  struct Read {
    Tensor query;
    bool of_next;
  };
  struct Write {
    Tensor key;
    Tensor value;
    std::map<int, Tensor> weights;
    std::optional<Tensor> scale;
  };

  Tensor first;  // the state, as [batch..., keys, values]
  Tensor decay;
  std::vector<Read> reads;
  std::vector<Write> writes;
  bool tf32 = false;
  bool is_differentiated = false;  // the graph then has surrogates; see surrogates.h
};

struct ChunkedResults {
  Tensor last;
  std::vector<Tensor> reads;
  std::vector<Tensor> totals;  // of each read, over the steps of a chunk
};

ChunkedResults run_in_chunks(const ChunkedFactors& factors);

}  // namespace warpsmith::aten
