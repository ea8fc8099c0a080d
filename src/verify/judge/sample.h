#pragma once

#include "verify/judge/candidate.h"
#include "verify/judge/shapes.h"

/// Checks kernels at shapes that are too large to simulate. The large inputs repeat a few rows, so the reference is
/// needed for those rows alone, and memory only for the pages that the sampled blocks touch.
namespace warpsmith {

/// The candidate's side. `program` is bound to the whole shapes, and `rows` has the rows that they repeat.
CallReport::Sample run_sample(const Program& program, const Arena& rows);

/// `whole` with a few rows in place of all, if each row of its outputs comes from the same row of its inputs.
std::optional<Shapes> repeatable_rows(Device& device, ShapeSpace& space, const Shapes& whole, double budget);

/// Gives each output of `rows` the worst value that the sample has for it, or else the reference's. Returns what keeps
/// the sample from standing for all outputs, if anything does.
std::string merge_sample(const Arena& rows, const Reference& reference, const CallReport::Sample& sample);

}  // namespace warpsmith
