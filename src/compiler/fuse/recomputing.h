#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Says whether `merged`, which is `reader` with the work of `producer` in it, is to take the reader's place.
using AcceptRecomputed = std::function<bool(const Region& merged, const Region& reader, const Region& producer)>;

/// Where waiting for a region costs more than its work does, has its readers compute what they read of it:
///   a map that reads each of a reduction's results at two places, as a rotation of pairs does, becomes its epilogue;
///   a sum over a row that was normalised, as after a norm or a softmax, works the row's statistics out for itself.
/// Regions whose results are then unread go.
void recompute_reductions(Fusion& fusion, const AcceptRecomputed& accept);

}  // namespace warpsmith
