// A loop's step as a kernel sees it when that runs the steps itself.
#pragma once

#include <optional>
#include <vector>

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// Counts the steps of one of the fusion's loops.
Axis step_axis(const Fusion& fusion, size_t loop);

/// A part's region on the fusion's own tensors, none of them a slice, with the step axes of the loops from `first_loop`
/// on in its offsets. Nothing if it moves with an earlier loop.
std::optional<Region> over_whole_tensors(const Fusion& fusion, size_t part, size_t first_loop);

/// The same for all the parts of a counted loop that has none inside it, if they are plain maps and reductions.
std::optional<std::vector<Region>> plain_step(const Fusion& fusion, size_t loop);

/// Whether it reads or writes the tensor.
bool touches(const Region& region, int tensor);

/// A load that gives what the same row and column stored at the step before.
struct CarriedElement {
  TermId load;
  size_t store;
};

/// Nothing unless these are all the loads of what the region writes, so that its rows need nothing from each other.
std::optional<std::vector<CarriedElement>> carried_elements(const Region& region, const Axis& step);

/// Finds the counted loops in which a thread can take a row through all the steps, with its state in registers.
void mark_loops_in_registers(Fusion& fusion);

}  // namespace warpsmith
