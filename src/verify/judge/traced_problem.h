#pragma once

#include "verify/judge/trace.h"

/// A problem that is PyTorch code. The judge learns about it by watching it run, and not through warpsmith's importer,
/// so it can judge problems that warpsmith can't compile.
namespace warpsmith {

/// Gives nothing for shapes that the code refuses.
using Tracer = std::function<std::optional<Trace>(const std::vector<Extents>& shapes, bool backward)>;

Problem traced_problem(std::string name, std::vector<ExampleInput> inputs, Tf32Switches tf32, Tracer trace);

}  // namespace warpsmith
